# Run with: promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: One worker that ticks is enough, and its restart pages nobody
    interval: 1m
    input_series:
      - { series: 'pgdrain_ticks_total{job="pgdrain", instance="a"}', values: "0+60x10 0+60x20" }
      - { series: 'pgdrain_ticks_total{job="pgdrain", instance="b"}', values: "7+0x30" }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 16m, exp_samples: [] }
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 30m, exp_samples: [] }

  - name: A worker that answers but has stopped ticking pages after 10 minutes
    interval: 1m
    input_series:
      - { series: 'pgdrain_ticks_total{job="pgdrain", instance="a"}', values: "0+60x10 600+0x20" }
    promql_expr_test: &pages_at_20_minutes
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 18m, exp_samples: [] }
      - expr: count by (alarm) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{alarm="no-tick"}', value: 1 }]

  - name: So does a worker that is gone
    interval: 1m
    input_series:
      - { series: 'pgdrain_ticks_total{job="pgdrain", instance="a"}', values: "0+60x10 stale" }
    promql_expr_test: *pages_at_20_minutes

  - name: A worker that an upgrade left behind pages, although another one ticks
    interval: 1m
    input_series:
      - { series: 'pgdrain_ticks_total{job="pgdrain", instance="a"}', values: "0+60x10" }
      - { series: 'pgdrain_code_too_old{job="pgdrain", instance="a"}', values: "0+0x10" }
      - { series: 'pgdrain_code_too_old{job="pgdrain", instance="b"}', values: "1+0x10" }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 2m, exp_samples: [] }
      - expr: count by (alarm) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: [{ labels: '{alarm="code-too-old"}', value: 1 }]

  - name: Two workers that see the same policy behind page once, until it catches up
    interval: 1m
    input_series:
      - { series: 'pgdrain_policies_behind{job="pgdrain", instance="a"}', values: "0 1 1 0" }
      - { series: 'pgdrain_policies_behind{job="pgdrain", instance="b"}', values: "0 1 1 0" }
    promql_expr_test:
      - expr: count by (alarm) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: [{ labels: '{alarm="policy-behind"}', value: 1 }]
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 3m, exp_samples: [] }

  - name: A skipped slot outlasts the pause around a deploy before it pages
    interval: 1m
    input_series:
      - { series: 'pgdrain_ticks_total{job="pgdrain", instance="a"}', values: "0+60x20" }
      - { series: 'pgdrain_schedules_skipped{job="pgdrain", instance="a"}', values: "1+0x20" }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 14m, exp_samples: [] }
      - expr: count by (alarm) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{alarm="schedule-skipped"}', value: 1 }]
