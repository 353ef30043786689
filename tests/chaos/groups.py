"""For `keep_last`: puts the rows of t in groups, adds to them, and watches them shrink.

Plain SQL, with none of pgdrain's code.
"""

import random
import uuid

from tests.chaos import background
from tests.chaos.witness import CUTOFF, WHERE

KEPT = 4  # Times tie in threes, so the key often decides which row is the last to stay.
POLICY = {"keep_last": KEPT, "per": ["grp"]}
FIGURES = ("looks at the groups", "rows inserted", "rows that inserts left undecided")
MUST_BE_ZERO = ("groups below keep_last", "looks with a wrong count of rows")

_COUNTS = f"(at is not null and {WHERE})"
_SURPLUS = f"""
select id from (select id, row_number() over (partition by grp order by at desc, id desc) as place
                from before where counts) ranked
where place > {KEPT}"""

# The group follows from the time, so rows that tie share it. A quarter of the rows are in four
# large groups, of which only -1 has live rows. The other groups have about nine rows each.
_HASH = f"abs(hashtext(coalesce(nullif(at, '{CUTOFF}')::text, id::text))::bigint)"
_GROUPS = f"""
alter table t add grp int;
alter table t alter grp type int using case
    when {_HASH} % 16 > 3 then {_HASH} / 16 % {{small_groups}}
    when at < '{CUTOFF}' then (array[-1, -2, -3, {{fourth}}])[{_HASH} % 16 + 1]
    else -1 end;
create index on t (grp, at);

drop table before;
create table before as
select id, false as expired, (at < '{CUTOFF}' and {WHERE}) is true as is_spared, grp, at,
       {_COUNTS} as counts, false as is_inserted
from t;
alter table before add primary key (id);
analyze t, before;
update before set expired = true, is_spared = false where is_spared and id in ({_SURPLUS})
"""

# A new row is live, or ties with one of its group. Even groups get none, so they stay beyond doubt.
_INSERT = f"""
with new as (
    insert into t (id, at, state, grp)
    select new_id, case when is_live then '{CUTOFF}'::timestamptz + interval '1 year' else at end,
           'final', grp
    from unnest(%s::uuid[], %s::bool[]) wanted (new_id, is_live),
         lateral (select at, grp from before where id > new_id and grp %% 2 is distinct from 0
                  order by id limit 1) model
    returning *
){{also}}
insert into before (id, expired, is_spared, grp, at, counts, is_inserted)
select id, false, (at < '{CUTOFF}') is true, grp, at, {_COUNTS}, true from new
"""

_LOOK = f"""
select count(*) filter (where has < least(had, {KEPT})),
       sum(gone) <> (select coalesce(sum(rows_deleted), 0) from pgdrain.ranges where run_id = %s)
from (select count(*) filter (where counts and is_before) as had,
             count(*) filter (where counts and not is_before) as has,
             sum(case when is_before then 1 else -1 end) as gone
      from (select grp, counts, true as is_before from before
            union all select grp, {_COUNTS}, false from t) seen
      group by grp) each_group
"""


def make(project, rows, with_nulls):
    """The old rows among a group's newest are spared, and no longer count as due."""
    project.sql(_GROUPS.format(small_groups=rows // 12, fourth="null" if with_nulls else -4))


def is_walked_by_group(project, run_id):
    query = """select bool_or(jsonb_array_length(plan -> 'group') > 0)
               from pgdrain.leaves where run_id = %s"""
    return project.value(query, run_id)


def allow_for_inserts(project):
    """A spared row that inserts pushed out of the newest may go or stay: that depends on whether
    the walk had passed it. Every other row still has one right fate."""
    project.sql(f"update before set expired = null where is_spared and id in ({_SURPLUS})")
    [(inserted, undecided)] = project.rows("""
        select count(*) filter (where is_inserted), count(*) filter (where expired is null)
        from before""")
    return {"rows inserted": inserted, "rows that inserts left undecided": undecided}


class Application(background.Repeating):
    """Inserts rows, and in the same statement tells the judges. So no crash can part the two."""

    seconds_between = 0.1

    def __init__(self, project, seed, is_archived=False):
        super().__init__(project)
        also = ", copied as (insert into original.t table new)" if is_archived else ""
        self._insert, self._chance = _INSERT.format(also=also), random.Random(seed)

    def step(self):
        ids = [uuid.UUID(int=self._chance.getrandbits(128)) for _ in range(4)]
        with self._connect() as connection:
            connection.execute(self._insert, [ids, [True, False] * 2])


class Watch(background.Watch):
    """Counts every group again and again, while the faults land, and once more at the end."""

    query = _LOOK

    def count(self):
        self.look()
        short, wrong = zip(*self._seen, strict=True)
        worst = zip(MUST_BE_ZERO, (max(short), sum(wrong)), strict=True)
        return {"looks at the groups": len(self._seen), **dict(worst)}
