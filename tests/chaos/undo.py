"""Archives and drops partitions, restores them under triggers and lets their archive expire, each
under faults. A second archive has an exempt row, and must stay as it is."""

from collections import Counter
from dataclasses import dataclass

from tests.chaos import archives, witness
from tests.chaos.faults import BETWEEN_FILES, DELETE_FAULTS, S3_FAULTS
from tests.chaos.harness import Dealer, restore_under_faults
from tests.chaos.rig import rigged
from tests.support.project import POLICY
from tests.support.waiting import wait_until

_KILLS = ("SIGKILL after the commit", "SIGKILL at any instant of a batch", *BETWEEN_FILES)
*_REMOVALS, _LAST_REMOVAL = DELETE_FAULTS
MUST_BE_ZERO = (
    "partitions left",
    "runs not complete",
    "counters that are wrong after the restore",
    "expired files left",
    "exempt files lost",
)
_TABLES = """
drop table if exists t, before, held, totals;
create table t (id int, at timestamptz, note text, primary key (id, at)) partition by range (at);
create table t_new partition of t for values from ('2024-01-01Z') to (maxvalue);
{partitions};
insert into t select g, '2021-01-01Z'::timestamptz + g % 4 * interval '1 year', md5(g || '/{seed}')
from generate_series(1, {rows}) g;
create table held as select 1 as id, '2020-01-01Z'::timestamptz as at;
create table totals as select 0 as n"""
# As for the policies: a range that is killed three times before a checkpoint would be quarantined.
_PATIENCE = """update pgdrain.runs set spec = spec || '{"max_attempts": 100}'
where kind = 'expiry'"""
_TRIGGERS = """
create or replace function restamp() returns trigger language plpgsql as $$ begin
    new.note = 'stamped'; return new; end $$;
create or replace function count_in() returns trigger language plpgsql as $$ begin
    update totals set n = n + (select count(*) from added); return null; end $$;
create trigger restamp before insert on t for each row execute function restamp();
create trigger count_in after insert on t referencing new table as added
    execute function count_in()"""


@dataclass(frozen=True)
class Undo:
    faults: dict[str, list[str]]  # by stage
    counted: Counter[str]

    def violations(self):
        must_be_zero = (*archives.MUST_BE_ZERO, *MUST_BE_ZERO)
        return [f"{what}: {self.counted[what]:,}" for what in must_be_zero if self.counted[what]]


def one_round(project, sqs, *, seed, rows, most, kinds):
    """`most` faults land in the archiving, and as many in the expiry. It needs the ledger."""
    dealer, landed, counted = Dealer(seed, kinds, 1000), {}, Counter()
    partitions = ";".join(
        f"create table t_{year} partition of t"
        f" for values from ('{year}-01-01Z') to ('{year + 1}-01-01Z')"
        for year in (2021, 2022, 2023)
    )
    project.sql(_TABLES.format(partitions=partitions, seed=seed, rows=rows))
    with rigged(project, sqs) as rig, archives.expected(rig, ["t"]) as archive:
        spared = archives.Archive(rig, [])
        _apply(project, archive, spared)
        rig.begin("start", name="held", approve=True)
        rig.finish()
        project.do("exempt.add", table="held", column="id", values=["1"], reason="suit", by="ann")
        exempt_files = spared.objects()

        def finish():
            rig.finish()
            if (receipt := project.receipt(rig.run_id))["state"] != "complete":
                counted["runs not complete"] += 1
                print(f"{receipt['name']} is {receipt['state']}: {receipt['errors']}")

        rig.begin("start", name="p", cutoff=witness.CUTOFF, approve=True)
        landed["archive and drop"] = dealer.land(rig, [S3_FAULTS, _KILLS], most)
        finish()
        counted.update(archive.count())
        counted["partitions left"] = project.value(
            "select count(*) from pg_class where relname ~ '^t_20..$'"
        )

        project.sql(_TRIGGERS)
        landed["restore"] = restore_under_faults(rig, dealer)
        finish()
        counted.update(archive.count_restored())
        counted["rows restored"] = project.receipt(rig.run_id)["rows_restored"]
        is_wrong = project.value("table totals") != counted["rows archived"]
        counted["counters that are wrong after the restore"] = int(is_wrong)

        (rig.folder / "dawdle").touch()
        _apply(project, archive, spared, archive_keep="1 second")
        latest = "select max(id) from pgdrain.runs where name = %s and id > %s"
        restore_id = rig.run_id
        rig.run_id = wait_until(lambda: project.value(latest, "expire:p", restore_id))
        project.sql(_PATIENCE)
        landed["expiry"] = dealer.land(rig, [_REMOVALS, _KILLS], most)
        landed["expiry"] += dealer.land(rig, [[_LAST_REMOVAL]], 1)
        finish()
        rig.run_id = wait_until(lambda: project.value(latest, "expire:held", restore_id))
        finish()
        counted["expired files left"] = len(archive.objects())
        counted["exempt files lost"] = len(exempt_files.items() - spared.objects().items())
    project.apply()
    project.do("exempt.remove", table="held", column="id", values=["1"], by="ann")
    return Undo(landed, counted)


def _apply(project, archive, spared, **keys):
    keys |= POLICY | {"max_attempts": 100}
    project.apply(
        policies={
            "p": keys | {"partitions": "drop", "archive": archive.url},
            "held": keys | {"table": "held", "archive": spared.url},
        },
        database={"lease": "1 second", "max_spool": archives.MAX_SPOOL},
    )
