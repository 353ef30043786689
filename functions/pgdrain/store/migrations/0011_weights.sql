-- What each schema of a run would take of each of its tables, so that hold_above can add them up.
alter table pgdrain.run_schemas add weights jsonb;
