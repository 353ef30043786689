-- Who started and who approved each run, as they gave their names. A schedule's run has no starter.
alter table pgdrain.runs add started_by text, add approved_by text, add approved_at timestamptz;
