# Every process of a spill reports its ledger and lag, so those are taken with max, not sum.
groups:
  - name: spillway
    rules:
      - alert: SpillwayWorkersBusy
        expr: |
          sum by (spill) (avg_over_time(spillway_workers_busy[5m]))
            / sum by (spill) (avg_over_time(spillway_workers_max[5m])) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 80% of the workers of {{ $labels.spill }} are busy."
          runbook_url: https://github.com/spillway/spillway/blob/main/docs/runbook.md#workers-busy

      - alert: SpillwayQueueNearlyFull
        expr: min by (spill) (spillway_queue_room_records) < 100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A replay of {{ $labels.spill }} has room for fewer than 100 more records."
          runbook_url: https://github.com/spillway/spillway/blob/main/docs/runbook.md#queue-nearly-full

      - alert: SpillwayBreakerOpen
        expr: min by (spill) (spillway_breaker_state{state="closed"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The breaker of {{ $labels.spill }} is open: its target fails or is slow."
          runbook_url: https://github.com/spillway/spillway/blob/main/docs/runbook.md#breaker-open

      - alert: SpillwayPartialOutage
        expr: |
          sum by (spill) (spillway_tenants{state="down"}) > 0
            or sum by (spill) (spillway_failing_records) > 100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Some keys or tenants of {{ $labels.spill }} keep failing."
          runbook_url: https://github.com/spillway/spillway/blob/main/docs/runbook.md#partial-outage

      - alert: SpillwayDeadLettersRising
        expr: |
          max by (spill) (spillway_records{state="dead"})
            > max by (spill) (min_over_time(spillway_records{state="dead"}[10m]))
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.spill }} has new dead letters."
          runbook_url: https://github.com/spillway/spillway/blob/main/docs/runbook.md#dead-letters-rising

      - alert: SpillwayGroupBehind
        expr: max by (spill) (spillway_group_behind) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.spill }} has fallen behind."
          runbook_url: https://github.com/spillway/spillway/blob/main/docs/runbook.md#group-behind

      - alert: SpillwayMissedRecords
        expr: max by (spill) (spillway_missed_records) > 0
        labels: {severity: critical}
        annotations:
          summary: "Records have expired under {{ $labels.spill }}, and wait in its spill."
          runbook_url: https://github.com/spillway/spillway/blob/main/docs/runbook.md#missed-records

      - alert: SpillwayRetentionWarning
        expr: max by (spill, topic) (spillway_retention_used_ratio) >= 0.6 < 0.8
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The lag of {{ $labels.spill }} has used 60% of the retention of {{ $labels.topic }}."
          runbook_url: https://github.com/spillway/spillway/blob/main/docs/runbook.md#retention

      - alert: SpillwayRetentionDanger
        expr: max by (spill, topic) (spillway_retention_used_ratio) >= 0.8
        labels: {severity: critical}
        annotations:
          summary: "The lag of {{ $labels.spill }} has used 80% of the retention of {{ $labels.topic }}."
          runbook_url: https://github.com/spillway/spillway/blob/main/docs/runbook.md#retention

      - alert: SpillwayStagedWorkNotShrinking
        expr: |
          max by (spill) (min_over_time(spillway_records{state="pending"}[15m])) > 10000
            and max by (spill) (spillway_records{state="pending"})
              >= max by (spill) (spillway_records{state="pending"} offset 15m)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The pending records of {{ $labels.spill }} have not become fewer in 15 minutes."
          runbook_url: https://github.com/spillway/spillway/blob/main/docs/runbook.md#staged-work-not-shrinking

      - alert: SpillwayPartitionStalled
        expr: max by (spill) (spillway_forward_stalled_partitions) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The catch-up consumers of {{ $labels.spill }} do not move in {{ $value }} of their partitions."
          runbook_url: https://github.com/spillway/spillway/blob/main/docs/runbook.md#partition-stalled

      - alert: SpillwayFrequentRebalances
        expr: max by (spill) (increase(spillway_group_rebalances_total[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "The group of {{ $labels.spill }} keeps rebalancing."
          runbook_url: https://github.com/spillway/spillway/blob/main/docs/runbook.md#frequent-rebalances

      - alert: SpillwayCannotMeasure
        expr: spillway_store_up == 0 or spillway_broker_up == 0 or spillway_forward_group_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its store or its broker."
          runbook_url: https://github.com/spillway/spillway/blob/main/docs/runbook.md#cannot-measure
