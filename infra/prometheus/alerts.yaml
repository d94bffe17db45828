# Each alert has an entry of the same name in docs/runbook.md, and a case in alerts_test.yaml.
groups:
  - name: berth
    rules:
      - alert: BerthMetricsMissing
        expr: absent(berth_ready)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus has no metrics from any Berth process.
          runbook: docs/runbook.md#berthmetricsmissing

      - alert: BerthNoLeader
        expr: |
          group by (zone) (max_over_time(berth_ready[1h]))
          unless on (zone) (berth_leader == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No reconciler leads zone {{ $labels.zone }}, so nothing is answered.
          runbook: docs/runbook.md#berthnoleader

      - alert: BerthNoAgent
        expr: |
          group by (zone) (max_over_time(berth_ready[1h]))
          unless on (zone) (berth_ready{role="agent"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No agent serves zone {{ $labels.zone }}, so no request is answered.
          runbook: docs/runbook.md#berthnoagent

      - alert: BerthKafkaUnreachable
        expr: min by (zone) (berth_stall_cause{cause="no_broker"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No reconciler or observer of zone {{ $labels.zone }} gets an answer from Kafka.
          runbook: docs/runbook.md#berthkafkaunreachable

      - alert: BerthStalled
        # A process that is cut off from Kafka by itself is not believed.
        expr: |
          group by (zone, cause) (berth_stall_cause{cause!="no_broker"} == 1)
          and on (zone) min by (zone) (berth_unanswered_seconds) > 60
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "An input of zone {{ $labels.zone }} has had no answer for minutes: {{ $labels.cause }}."
          runbook: docs/runbook.md#berthstalled

      - alert: BerthViolation
        # `increase` misses a series that starts above zero.
        expr: |
          group by (zone) (increase(berth_observer_violations_total[1h]) > 0)
          or group by (zone) (
            max by (zone) (berth_observer_violations_total) > 0
            unless max by (zone) (berth_observer_violations_total)
              <= max by (zone) (max_over_time(berth_observer_violations_total[1d] offset 1h)))
        labels: {severity: critical}
        annotations:
          summary: A commit in zone {{ $labels.zone }} has broken a promise.
          runbook: docs/runbook.md#berthviolation

      - alert: BerthFailoverHeld
        expr: max by (zone) (berth_held_failovers) > 0
        labels: {severity: critical}
        annotations:
          summary: In zone {{ $labels.zone }}, the VMs of fenced machines wait for an operator.
          runbook: docs/runbook.md#berthfailoverheld

      - alert: BerthVmsStranded
        expr: min by (zone) (min_over_time(berth_stranded_vms[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: In zone {{ $labels.zone }}, VMs have lost their machines and wait for others.
          runbook: docs/runbook.md#berthvmsstranded

      - alert: BerthReservationAtRisk
        expr: max by (zone) (berth_reservations_at_risk) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Zone {{ $labels.zone }} has lost room that it promised to a reservation.
          runbook: docs/runbook.md#berthreservationatrisk

      - alert: BerthHeadroomLost
        expr: group by (zone, scope) (berth_failures_survived < berth_failover_headroom)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Zone {{ $labels.zone }} survives fewer {{ $labels.scope }} failures than its headroom.
          runbook: docs/runbook.md#berthheadroomlost

      - alert: BerthFaults
        expr: |
          sum by (zone) (increase(berth_faults_total[15m])) > 0
          or sum by (zone) (berth_faults_total > 0 unless berth_faults_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: In zone {{ $labels.zone }}, a fault in Berth has left something undecided.
          runbook: docs/runbook.md#berthfaults

      - alert: BerthNoStandby
        expr: sum by (zone) (berth_ready{role="reconciler"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Zone {{ $labels.zone }} has one reconciler and no standby.
          runbook: docs/runbook.md#berthnostandby

      - alert: BerthRestarting
        expr: sum by (zone, role) (increase(berth_restarts_total[15m])) > 3
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.role }} of zone {{ $labels.zone }} keeps starting over.
          runbook: docs/runbook.md#berthrestarting

      - alert: BerthSlowAnswers
        expr: |
          histogram_quantile(0.99,
            sum by (zone, le) (rate(berth_request_latency_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: In zone {{ $labels.zone }}, 1% of requests take over a second.
          runbook: docs/runbook.md#berthslowanswers

      - alert: BerthOutOfRoom
        expr: |
          sum by (zone) (rate(berth_rejections_total{rule=~"enough_resources|failover_headroom"}[15m]))
          / sum by (zone) (rate(berth_inputs_total[15m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Zone {{ $labels.zone }} rejects over 5% of its inputs for lack of room.
          runbook: docs/runbook.md#berthoutofroom

      - alert: BerthDeadLetters
        expr: |
          sum by (zone) (increase(berth_dead_letters_total[15m])) > 0
          or sum by (zone) (berth_dead_letters_total > 0 unless berth_dead_letters_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: Zone {{ $labels.zone }} has been sent records that it cannot read.
          runbook: docs/runbook.md#berthdeadletters

      - alert: BerthMovesStuck
        expr: |
          group by (zone) (berth_moves_in_flight > 0 and changes(berth_moves_in_flight[30m]) == 0)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: In zone {{ $labels.zone }}, moves are in flight and their number does not change.
          runbook: docs/runbook.md#berthmovesstuck

      - alert: BerthStopsUnconfirmed
        expr: min by (zone) (min_over_time(berth_unconfirmed_stops[30m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: In zone {{ $labels.zone }}, hosts have not confirmed that VMs have stopped.
          runbook: docs/runbook.md#berthstopsunconfirmed

      - alert: BerthMachinesAvoided
        expr: max by (zone) (berth_avoided_machines) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: In zone {{ $labels.zone }}, VMs keep failing to start on some machines.
          runbook: docs/runbook.md#berthmachinesavoided

      - alert: BerthObserverDown
        expr: |
          group by (zone) (max_over_time(berth_ready{role="observer"}[1h]))
          unless on (zone) (berth_ready{role="observer"} == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No observer checks zone {{ $labels.zone }}.
          runbook: docs/runbook.md#berthobserverdown

      - alert: BerthObserverBehind
        expr: max by (zone) (berth_observer_lag_seconds) > 120
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The observer of zone {{ $labels.zone }} is over two minutes behind.
          runbook: docs/runbook.md#berthobserverbehind
