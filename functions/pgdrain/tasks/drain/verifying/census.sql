-- name: moves
-- A HOT update leaves the row on its page. Statistics count a move to another partition as a delete.
select sum(pg_stat_get_tuples_updated(id) - pg_stat_get_tuples_hot_updated(id)
           + case when cardinality(%(oids)s::oid[]) > 1 then pg_stat_get_tuples_deleted(id) else 0 end)::bigint as n
from unnest(%(oids)s::oid[]) id
having current_setting('track_counts')::boolean and not pg_is_in_recovery() and count(*) > 0
