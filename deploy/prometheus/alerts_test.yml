# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: SpillwayWorkersBusy
    interval: 1m
    input_series:
      - {series: 'spillway_workers_busy{spill="shop"}', values: '79x20 81x30'}
      - {series: 'spillway_workers_max{spill="shop"}', values: '100x51'}
    alert_rule_test:
      - {alertname: SpillwayWorkersBusy, eval_time: 20m, exp_alerts: []}
      - {alertname: SpillwayWorkersBusy, eval_time: 28m, exp_alerts: []}
      - alertname: SpillwayWorkersBusy
        eval_time: 40m
        exp_alerts:
          - exp_labels: {spill: shop, severity: warning}
            exp_annotations:
              summary: "Over 80% of the workers of shop are busy."
              runbook_url: https://github.com/spillway/spillway/blob/main/docs/runbook.md#workers-busy

  - name: SpillwayQueueNearlyFull
    interval: 1m
    input_series:
      - {series: 'spillway_queue_room_records{spill="shop"}', values: '100x10 99x10'}
    alert_rule_test:
      - {alertname: SpillwayQueueNearlyFull, eval_time: 10m, exp_alerts: []}
      - {alertname: SpillwayQueueNearlyFull, eval_time: 14m, exp_alerts: []}
      - alertname: SpillwayQueueNearlyFull
        eval_time: 17m
        exp_alerts:
          - exp_labels: {spill: shop, severity: warning}
            exp_annotations:
              summary: "A replay of shop has room for fewer than 100 more records."
              runbook_url: https://github.com/spillway/spillway/blob/main/docs/runbook.md#queue-nearly-full

  - name: SpillwayPartialOutage
    interval: 1m
    input_series:
      - {series: 'spillway_failing_records{spill="shop"}', values: '100x10 101x9 0x20'}
      - {series: 'spillway_tenants{spill="shop",state="down"}', values: '0x25 1x15'}
    alert_rule_test:
      - {alertname: SpillwayPartialOutage, eval_time: 14m, exp_alerts: []}
      - {alertname: SpillwayPartialOutage, eval_time: 24m, exp_alerts: []}
      - alertname: SpillwayPartialOutage
        eval_time: 18m
        exp_alerts: &partial
          - exp_labels: {spill: shop, severity: warning}
            exp_annotations:
              summary: "Some keys or tenants of shop keep failing."
              runbook_url: https://github.com/spillway/spillway/blob/main/docs/runbook.md#partial-outage
      - {alertname: SpillwayPartialOutage, eval_time: 35m, exp_alerts: *partial}

  - name: SpillwayBreakerOpen
    interval: 1m
    input_series:
      - {series: 'spillway_breaker_state{spill="shop",state="closed",instance="a"}', values: '1x20'}
      - {series: 'spillway_breaker_state{spill="shop",state="closed",instance="b"}', values: '1 1 0 1 1 0x5 1x9'}
    alert_rule_test:
      - {alertname: SpillwayBreakerOpen, eval_time: 2m, exp_alerts: []}
      - {alertname: SpillwayBreakerOpen, eval_time: 6m, exp_alerts: []}
      - {alertname: SpillwayBreakerOpen, eval_time: 12m, exp_alerts: []}
      - alertname: SpillwayBreakerOpen
        eval_time: 8m
        exp_alerts:
          - exp_labels: {spill: shop, severity: critical}
            exp_annotations:
              summary: "The breaker of shop is open: its target fails or is slow."
              runbook_url: https://github.com/spillway/spillway/blob/main/docs/runbook.md#breaker-open

  - name: SpillwayDeadLettersRising
    interval: 1m
    input_series:
      - {series: 'spillway_records{spill="shop",state="dead"}', values: '5x15 6x15 0x10'}
    alert_rule_test:
      - {alertname: SpillwayDeadLettersRising, eval_time: 15m, exp_alerts: []}
      - {alertname: SpillwayDeadLettersRising, eval_time: 30m, exp_alerts: []}
      - {alertname: SpillwayDeadLettersRising, eval_time: 35m, exp_alerts: []}
      - alertname: SpillwayDeadLettersRising
        eval_time: 17m
        exp_alerts:
          - exp_labels: {spill: shop, severity: warning}
            exp_annotations:
              summary: "shop has new dead letters."
              runbook_url: https://github.com/spillway/spillway/blob/main/docs/runbook.md#dead-letters-rising

  - name: SpillwayRetentionWarning
    interval: 1m
    input_series:
      - {series: 'spillway_retention_used_ratio{spill="shop",topic="orders"}', values: '0.59x9 0.61x9 0.81x9'}
    alert_rule_test:
      - {alertname: SpillwayRetentionWarning, eval_time: 9m, exp_alerts: []}
      - {alertname: SpillwayRetentionWarning, eval_time: 25m, exp_alerts: []}
      - alertname: SpillwayRetentionWarning
        eval_time: 15m
        exp_alerts:
          - exp_labels: {spill: shop, topic: orders, severity: warning}
            exp_annotations:
              summary: "The lag of shop has used 60% of the retention of orders."
              runbook_url: https://github.com/spillway/spillway/blob/main/docs/runbook.md#retention

  - name: SpillwayRetentionDanger
    interval: 1m
    input_series:
      - {series: 'spillway_retention_used_ratio{spill="shop",topic="orders"}', values: '0.59x9 0.61x9 0.81x9'}
    alert_rule_test:
      - {alertname: SpillwayRetentionDanger, eval_time: 15m, exp_alerts: []}
      - alertname: SpillwayRetentionDanger
        eval_time: 21m
        exp_alerts:
          - exp_labels: {spill: shop, topic: orders, severity: critical}
            exp_annotations:
              summary: "The lag of shop has used 80% of the retention of orders."
              runbook_url: https://github.com/spillway/spillway/blob/main/docs/runbook.md#retention

  - name: SpillwayStagedWorkNotShrinking
    interval: 1m
    input_series:
      - {series: 'spillway_records{spill="shop",state="pending"}', values: '90000-1000x30 60000x40'}
      - {series: 'spillway_records{spill="small",state="pending"}', values: '500x71'}
    alert_rule_test:
      - {alertname: SpillwayStagedWorkNotShrinking, eval_time: 30m, exp_alerts: []}
      - {alertname: SpillwayStagedWorkNotShrinking, eval_time: 44m, exp_alerts: []}
      - alertname: SpillwayStagedWorkNotShrinking
        eval_time: 55m
        exp_alerts:
          - exp_labels: {spill: shop, severity: warning}
            exp_annotations:
              summary: "The pending records of shop have not become fewer in 15 minutes."
              runbook_url: https://github.com/spillway/spillway/blob/main/docs/runbook.md#staged-work-not-shrinking

  - name: SpillwayPartitionStalled
    interval: 1m
    input_series:
      - {series: 'spillway_forward_stalled_partitions{spill="shop"}', values: '0x4 1 0x4 3x10'}
    alert_rule_test:
      - {alertname: SpillwayPartitionStalled, eval_time: 5m, exp_alerts: []}
      - {alertname: SpillwayPartitionStalled, eval_time: 12m, exp_alerts: []}
      - alertname: SpillwayPartitionStalled
        eval_time: 14m
        exp_alerts:
          - exp_labels: {spill: shop, severity: critical}
            exp_annotations:
              summary: "The catch-up consumers of shop do not move in 3 of their partitions."
              runbook_url: https://github.com/spillway/spillway/blob/main/docs/runbook.md#partition-stalled

  - name: SpillwayGroupBehind
    interval: 1m
    input_series:
      - {series: 'spillway_group_behind{spill="shop",group="shop"}', values: '0x5 1x5 0x5'}
    alert_rule_test:
      - {alertname: SpillwayGroupBehind, eval_time: 4m, exp_alerts: []}
      - {alertname: SpillwayGroupBehind, eval_time: 14m, exp_alerts: []}
      - alertname: SpillwayGroupBehind
        eval_time: 7m
        exp_alerts:
          - exp_labels: {spill: shop, severity: warning}
            exp_annotations:
              summary: "shop has fallen behind."
              runbook_url: https://github.com/spillway/spillway/blob/main/docs/runbook.md#group-behind

  - name: SpillwayMissedRecords
    interval: 1m
    input_series:
      - {series: 'spillway_missed_records{spill="shop",group="shop"}', values: '0x5 700x5'}
    alert_rule_test:
      - {alertname: SpillwayMissedRecords, eval_time: 4m, exp_alerts: []}
      - alertname: SpillwayMissedRecords
        eval_time: 7m
        exp_alerts:
          - exp_labels: {spill: shop, severity: critical}
            exp_annotations:
              summary: "Records have expired under shop, and wait in its spill."
              runbook_url: https://github.com/spillway/spillway/blob/main/docs/runbook.md#missed-records

  - name: SpillwayFrequentRebalances
    interval: 1m
    input_series:
      - {series: 'spillway_group_rebalances_total{spill="shop"}', values: '0x10 2x19 2+1x10'}
    alert_rule_test:
      - {alertname: SpillwayFrequentRebalances, eval_time: 15m, exp_alerts: []}
      - {alertname: SpillwayFrequentRebalances, eval_time: 30m, exp_alerts: []}
      - alertname: SpillwayFrequentRebalances
        eval_time: 40m
        exp_alerts:
          - exp_labels: {spill: shop, severity: warning}
            exp_annotations:
              summary: "The group of shop keeps rebalancing."
              runbook_url: https://github.com/spillway/spillway/blob/main/docs/runbook.md#frequent-rebalances

  - name: SpillwayCannotMeasure
    interval: 1m
    input_series:
      - {series: 'spillway_store_up{instance="a"}', values: '1x5 0x10'}
    alert_rule_test:
      - {alertname: SpillwayCannotMeasure, eval_time: 5m, exp_alerts: []}
      - {alertname: SpillwayCannotMeasure, eval_time: 9m, exp_alerts: []}
      - alertname: SpillwayCannotMeasure
        eval_time: 12m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: "a cannot reach its store or its broker."
              runbook_url: https://github.com/spillway/spillway/blob/main/docs/runbook.md#cannot-measure
