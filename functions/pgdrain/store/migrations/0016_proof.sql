-- The records of runs that ended up to this time may be gone. Earlier releases did not note that.
alter table pgdrain.settings add history_gone_to timestamptz;
update pgdrain.settings set history_gone_to = pgdrain.now() - pgdrain.duration(limits, 'history')
where (select min(applied_at) from pgdrain.migrations) < pgdrain.now() - pgdrain.duration(limits, 'history');
