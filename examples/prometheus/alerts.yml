# The stack's alarms as Prometheus rules, apart from the two about SQS. The label `alarm` names the
# section of docs/runbook.md that says what to do.
#
# Every worker reports the same gauges, which it reads from the database, so the rules take their
# maximum. Give the workers of each config a job of their own. In a fleet, an alert also has the
# label `database`.
groups:
  - name: pgdrain
    rules:
      - alert: PgdrainDatabaseDown
        expr: min by (job, database) (pgdrain_databases_down) > 0
        for: 5m
        labels: { alarm: database-down }
        annotations:
          summary: No worker can tick this database of the fleet. The others go on.
          description: Run `pgdrain status` to see why.

      # This also fires if no worker is left to scrape. Copy it for each further job.
      - alert: PgdrainNoTick
        expr: (sum(increase(pgdrain_ticks_total{job="pgdrain"}[5m])) or vector(0)) < 1
        for: 5m
        labels: { alarm: no-tick, job: pgdrain }
        annotations:
          summary: No tick has succeeded for 10 minutes. Nothing is scheduled.
          description: Check that a worker is running, and read its log.

      - alert: PgdrainCodeTooOld
        expr: max by (job, database) (pgdrain_code_too_old) > 0
        for: 3m
        labels: { alarm: code-too-old }
        annotations:
          summary: A worker is older than the control schema, so it does no work.
          description: Install the pgdrain that last ran `apply`, and restart the worker.

      - alert: PgdrainTickFaults
        expr: max by (job, database) (pgdrain_tick_faults) > 0
        for: 5m
        labels: { alarm: tick-faults }
        annotations:
          summary: The tick keeps failing on one step, run or schedule. The rest goes on.
          description: Run `pgdrain status` to see which, and why.

      # Three quarters of the default `deadline`. Change it if you change that.
      - alert: PgdrainSlowDrain
        expr: max by (job, database) (pgdrain_oldest_range_age_seconds) > 54000
        labels: { alarm: slow-drain }
        annotations:
          summary: A run has been working for over 15 hours.
          description: Run `pgdrain status` for its rate and time left. To speed it up, raise --workers.

      - alert: PgdrainNoCheckpoint
        expr: max by (job, database) (pgdrain_checkpoint_age_seconds) > 1800
        labels: { alarm: no-checkpoint }
        annotations:
          summary: A run has made no checkpoint for 30 minutes.
          description: Run `pgdrain status` to see what is holding it.

      - alert: PgdrainScheduleOverdue
        expr: max by (job, database) (pgdrain_schedule_delay_seconds) > 900
        for: 2m
        labels: { alarm: schedule-overdue }
        annotations:
          summary: A slot has been due for 15 minutes, and has no run.
          description: Run `pgdrain status` to see which, and read the worker's log for why.

      - alert: PgdrainScheduleSkipped
        expr: max by (job, database) (pgdrain_schedules_skipped) > 0
        for: 15m
        labels: { alarm: schedule-skipped }
        annotations:
          summary: A schedule's latest slot was skipped.
          description: Run `pgdrain status` for the reason.

      - alert: PgdrainScheduleInvalid
        expr: max by (job, database) (pgdrain_schedules_invalid) > 0
        labels: { alarm: schedule-invalid }
        annotations:
          summary: A row of pgdrain.cron_schedules has a bad expression or an unknown type.
          description: Run `pgdrain status` to see which row, and why.

      - alert: PgdrainQuarantined
        expr: max by (job, database) (pgdrain_quarantined_ranges) > 0
        labels: { alarm: quarantined }
        annotations:
          summary: A range has used up max_attempts, or passed max_blocked_rows.
          description: Run `pgdrain status`, mend the cause, and run `pgdrain replay RUN`.

      - alert: PgdrainRunHeld
        expr: max by (job, database) (pgdrain_runs_held) > 0
        labels: { alarm: run-held }
        annotations:
          summary: A run would delete more of its table than hold_above, so it has not begun.
          description: Run `pgdrain status`. If the cutoff is right, run `pgdrain approve RUN`.

      - alert: PgdrainRunFailed
        expr: max by (job, database) (pgdrain_runs_failed) > 0
        labels: { alarm: run-failed }
        annotations:
          summary: A run was refused by preflight, or passed its deadline.
          description: Run `pgdrain status` for the reason and the next command.

      - alert: PgdrainBlockedRows
        expr: max by (job, database) (pgdrain_blocked_rows) > 0
        labels: { alarm: blocked-rows }
        annotations:
          summary: A run left expired rows that it could not delete.
          description: Run `pgdrain status RUN` for each row's reason.

      - alert: PgdrainArchiveFailing
        expr: max by (job, database) (pgdrain_archives_failing) > 0
        for: 10m
        labels: { alarm: archive-failing }
        annotations:
          summary: An archive cannot be written. No row is lost.
          description: Run `pgdrain status` for the error.

      - alert: PgdrainLongPause
        expr: max by (job, database) (pgdrain_pause_age_seconds) > 7200
        labels: { alarm: long-pause }
        annotations:
          summary: A pause has lasted 2 hours. It never wears off.
          description: Run `pgdrain status` to see what is paused, and how to resume it.

      - alert: PgdrainPolicyBehind
        expr: max by (job, database) (pgdrain_policies_behind) > 0
        labels: { alarm: policy-behind }
        annotations:
          summary: A policy is further behind than its max_behind.
          description: Run `pgdrain status` to see which, and the likely cause.

      - alert: PgdrainErasureStuck
        expr: max by (job, database) (pgdrain_erasures_stuck) > 0
        labels: { alarm: erasure-stuck }
        annotations:
          summary: A request to erase someone is invalid, blocked, or waits for approval.
          description: Run `pgdrain status` to see which, and why.

      - alert: PgdrainErasureOverdue
        expr: max by (job, database) (pgdrain_erasures_overdue) > 0
        labels: { alarm: erasure-overdue }
        annotations:
          summary: A request to erase someone has been due for longer than its max_behind.
          description: Run `pgdrain status` to see which, and what it waits for.
