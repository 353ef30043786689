-- name: get
select limits, folder, paused_at, ticked_at, tick_seconds, tick_faults, trimmed_to,
       (extract(epoch from current_setting('deadlock_timeout')::interval) * 1000)::int
           as deadlock_timeout_ms,
       pgdrain.now() as now
from pgdrain.settings

-- name: apply
update pgdrain.settings
set limits = %(limits)s, folder = %(folder)s,
    replaced_limits = case when limits = %(limits)s then replaced_limits else limits end

-- name: note_replaced
update pgdrain.settings set replaced_policies = %(policies)s

-- name: was_replaced
select from pgdrain.settings where replaced_policies = %(policies)s

-- name: set_paused
update pgdrain.settings
set paused_at = case when %(paused)s then coalesce(paused_at, pgdrain.now()) end

-- name: note_tick
update pgdrain.settings
set ticked_at = pgdrain.now(), tick_seconds = %(seconds)s, tick_faults = %(faults)s
where only_row = (select only_row from pgdrain.settings for no key update skip locked)

-- name: has_had_wait_while
-- This runs before the migrations, so the second column may be missing.
select from pgdrain.settings s
where %(query)s::text in (limits ->> 'wait_while', to_jsonb(s) -> 'replaced_limits' ->> 'wait_while')
