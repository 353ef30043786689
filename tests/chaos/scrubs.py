"""For `scrub`: gives t two more columns, and counts every write. Plain SQL, and no pgdrain."""

from contextlib import contextmanager

POLICY = {"scrub": ["ip", {"column": "agent", "value": "unknown"}]}
MUST_BE_ZERO = (
    "expired rows not scrubbed",
    "rows changed in other ways",
    "rows written twice or needlessly",
)

# Some rows are scrubbed already, in one column or in both, and some have NULL for the constant.
# A constraint logs the writes, because a trigger would keep a batch from being one call of the
# server. Postgres tests it on every row that it writes, in the writer's transaction.
_TABLES = """
alter table t add ip inet, add agent text;
alter table t
    alter ip type inet using case when get_byte(uuid_send(id), 14) % 5 > 0
                                  then inet '10.0.0.0' + get_byte(uuid_send(id), 0) end,
    alter agent type text using case get_byte(uuid_send(id), 13) % 7
                                when 0 then 'unknown' when 1 then null else left(id::text, 8) end;
create table unscrubbed as
select t.*, expired and (ip is not null or agent is distinct from 'unknown') as is_due
from t join before using (id);
update before set expired = false;

create table writes (id uuid);
create function log_write(id uuid) returns bool language sql
    as 'insert into public.writes values (id) returning true';
alter table t add constraint logged check (log_write(id)) not valid;
analyze t, unscrubbed
"""

_COUNT = """
select count(*) filter (where is_due and is_scrubbed),
       count(*) filter (where is_due and not is_scrubbed),
       count(*) filter (where (t.at, t.state) is distinct from (was.at, was.state)
                           or not is_due and (t.ip, t.agent) is distinct from (was.ip, was.agent)),
       count(*) filter (where times > is_due::int)
from unscrubbed was join t using (id)
left join (select id, count(*) as times from writes group by id) written using (id),
lateral (select t.ip is null and t.agent is not distinct from 'unknown' as is_scrubbed) now
"""


@contextmanager
def made(project):
    """No row is due to go any more, so one that does counts as a live row lost."""
    project.sql(_TABLES)
    yield
    project.sql("drop function log_write cascade; drop table unscrubbed, writes")


def count(project):
    [counts] = project.rows(_COUNT)
    return dict(zip(("rows scrubbed", *MUST_BE_ZERO), counts, strict=True))
