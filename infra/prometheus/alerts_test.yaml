# promtool test rules alerts_test.yaml
# A sample is a minute. Each alert must fire for the zone `ill`, and for no other.
rule_files: [alerts.yaml]

tests:
  - name: BerthMetricsMissing
    interval: 1m
    input_series:
      - {series: 'berth_ready{zone="well"}', values: 1x5 stale}
    promql_expr_test:
      - expr: group by (zone) (ALERTS{alertname="BerthMetricsMissing", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{}', value: 1}]
      - expr: ALERTS{alertname="BerthMetricsMissing"}
        eval_time: 5m
        exp_samples: []

  - name: BerthNoLeader
    interval: 1m
    input_series:
      - {series: 'berth_ready{zone="ill"}', values: 1x5 stale}
      - {series: 'berth_ready{zone="well"}', values: 1x10}
      - {series: 'berth_leader{zone="ill"}', values: 1x5 stale}
      - {series: 'berth_leader{zone="well"}', values: 1x9 0}
    promql_expr_test:
      - expr: group by (zone) (ALERTS{alertname="BerthNoLeader", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{zone="ill"}', value: 1}]

  - name: BerthNoAgent
    interval: 1m
    input_series:
      - {series: 'berth_ready{zone="ill", role="agent"}', values: 1x5 0x5}
      - {series: 'berth_ready{zone="well", role="agent"}', values: 1x10}
    promql_expr_test:
      - expr: group by (zone) (ALERTS{alertname="BerthNoAgent", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{zone="ill"}', value: 1}]

  - name: BerthKafkaUnreachable
    interval: 1m
    input_series:
      - {series: 'berth_stall_cause{zone="ill", cause="no_broker"}', values: 0x5 1x5}
      - {series: 'berth_stall_cause{zone="well", cause="no_broker", role="observer"}', values: 1x10}
      - {series: 'berth_stall_cause{zone="well", cause="no_broker"}', values: 0x10}
    promql_expr_test:
      - expr: group by (zone) (ALERTS{alertname="BerthKafkaUnreachable", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{zone="ill"}', value: 1}]

  - name: BerthStalled
    interval: 1m
    input_series:
      - {series: 'berth_unanswered_seconds{zone="ill"}', values: 0+60x10}
      - {series: 'berth_stall_cause{zone="ill", cause="open_transaction"}', values: 0 1x9}
      - {series: 'berth_stall_cause{zone="ill", cause="no_agent"}', values: 0x10}
      - {series: 'berth_unanswered_seconds{zone="well"}', values: 20x10}
      - {series: 'berth_stall_cause{zone="well", cause="behind"}', values: 1x10}
    promql_expr_test:
      - expr: group by (zone, cause) (ALERTS{alertname="BerthStalled", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{zone="ill", cause="open_transaction"}', value: 1}]

  - name: BerthViolation
    interval: 1m
    input_series:
      - {series: 'berth_observer_violations_total{zone="ill"}', values: 2x85 3x5}
      - {series: 'berth_observer_violations_total{zone="ill-from-the-start"}', values: _x85 1x5}
      - {series: 'berth_observer_violations_total{zone="well"}', values: 2x90}
      - {series: 'berth_observer_violations_total{zone="moved", instance="a"}', values: 2x70 stale}
      - {series: 'berth_observer_violations_total{zone="moved", instance="b"}', values: _x80 2x10}
      - {series: 'berth_observer_violations_total{zone="new"}', values: _x85 0x5}
    promql_expr_test:
      - expr: group by (zone) (ALERTS{alertname="BerthViolation", alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - {labels: '{zone="ill"}', value: 1}
          - {labels: '{zone="ill-from-the-start"}', value: 1}

  - name: BerthFailoverHeld
    interval: 1m
    input_series:
      - {series: 'berth_held_failovers{zone="ill"}', values: 0x8 12x2}
      - {series: 'berth_held_failovers{zone="well"}', values: 12x8 0x2}
    promql_expr_test:
      - expr: group by (zone) (ALERTS{alertname="BerthFailoverHeld", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{zone="ill"}', value: 1}]

  - name: BerthVmsStranded
    interval: 1m
    input_series:
      - {series: 'berth_stranded_vms{zone="ill"}', values: 0 3x15}
      - {series: 'berth_stranded_vms{zone="well"}', values: 0x10 3x5}
    promql_expr_test:
      - expr: group by (zone) (ALERTS{alertname="BerthVmsStranded", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{zone="ill"}', value: 1}]

  - name: BerthReservationAtRisk
    interval: 1m
    input_series:
      - {series: 'berth_reservations_at_risk{zone="ill"}', values: 0x5 1x5}
      - {series: 'berth_reservations_at_risk{zone="well"}', values: 2x5 0x5}
    promql_expr_test:
      - expr: group by (zone) (ALERTS{alertname="BerthReservationAtRisk", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{zone="ill"}', value: 1}]

  - name: BerthHeadroomLost
    interval: 1m
    input_series:
      - {series: 'berth_failures_survived{zone="ill", scope="machine"}', values: 2x15}
      - {series: 'berth_failover_headroom{zone="ill", scope="machine"}', values: 2x15}
      - {series: 'berth_failures_survived{zone="ill", scope="rack"}', values: 0x15}
      - {series: 'berth_failover_headroom{zone="ill", scope="rack"}', values: 1x15}
      - {series: 'berth_failures_survived{zone="without", scope="machine"}', values: 0x15}
      - {series: 'berth_failover_headroom{zone="without", scope="machine"}', values: 0x15}
    promql_expr_test:
      - expr: group by (zone, scope) (ALERTS{alertname="BerthHeadroomLost", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{zone="ill", scope="rack"}', value: 1}]

  - name: BerthFaults
    interval: 1m
    input_series:
      - {series: 'berth_faults_total{zone="ill"}', values: 0x25 1x5}
      - {series: 'berth_faults_total{zone="ill-from-the-start"}', values: _x25 1x5}
      - {series: 'berth_faults_total{zone="well"}', values: 2x30}
    promql_expr_test:
      - expr: group by (zone) (ALERTS{alertname="BerthFaults", alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{zone="ill"}', value: 1}
          - {labels: '{zone="ill-from-the-start"}', value: 1}

  - name: BerthNoStandby
    interval: 1m
    input_series:
      - {series: 'berth_ready{zone="ill", role="reconciler", instance="a"}', values: 1x20}
      - {series: 'berth_ready{zone="well", role="reconciler", instance="a"}', values: 1x20}
      - {series: 'berth_ready{zone="ill", role="reconciler", instance="b"}', values: 0x20}
      - {series: 'berth_ready{zone="well", role="reconciler", instance="b"}', values: 0x5 1x15}
    promql_expr_test:
      - expr: group by (zone) (ALERTS{alertname="BerthNoStandby", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{zone="ill"}', value: 1}]

  - name: BerthRestarting
    interval: 1m
    input_series:
      - {series: 'berth_restarts_total{zone="ill"}', values: 0+1x20}
      - {series: 'berth_restarts_total{zone="well"}', values: 0x10 1x10}
    promql_expr_test:
      - expr: group by (zone) (ALERTS{alertname="BerthRestarting", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{zone="ill"}', value: 1}]

  - name: BerthSlowAnswers
    interval: 1m
    input_series:
      - {series: 'berth_request_latency_seconds_bucket{zone="ill", le="1"}', values: 0+90x20}
      - {series: 'berth_request_latency_seconds_bucket{zone="well", le="1"}', values: 0+100x20}
      - {series: 'berth_request_latency_seconds_bucket{zone="ill", le="5"}', values: 0+100x20}
      - {series: 'berth_request_latency_seconds_bucket{zone="well", le="5"}', values: 0+100x20}
      - {series: 'berth_request_latency_seconds_bucket{zone="ill", le="+Inf"}', values: 0+100x20}
      - {series: 'berth_request_latency_seconds_bucket{zone="well", le="+Inf"}', values: 0+100x20}
    promql_expr_test:
      - expr: group by (zone) (ALERTS{alertname="BerthSlowAnswers", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{zone="ill"}', value: 1}]

  - name: BerthOutOfRoom
    interval: 1m
    input_series:
      - {series: 'berth_rejections_total{zone="ill", rule="enough_resources"}', values: 0+10x30}
      - {series: 'berth_rejections_total{zone="well", rule="quota"}', values: 0+10x30}
      - {series: 'berth_inputs_total{zone="ill"}', values: 0+100x30}
      - {series: 'berth_inputs_total{zone="well"}', values: 0+100x30}
    promql_expr_test:
      - expr: group by (zone) (ALERTS{alertname="BerthOutOfRoom", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{zone="ill"}', value: 1}]

  - name: BerthDeadLetters
    interval: 1m
    input_series:
      - {series: 'berth_dead_letters_total{zone="ill"}', values: 0x25 1x5}
      - {series: 'berth_dead_letters_total{zone="ill-from-the-start"}', values: _x25 1x5}
      - {series: 'berth_dead_letters_total{zone="well"}', values: 2x30}
    promql_expr_test:
      - expr: group by (zone) (ALERTS{alertname="BerthDeadLetters", alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{zone="ill"}', value: 1}
          - {labels: '{zone="ill-from-the-start"}', value: 1}

  - name: BerthMovesStuck
    interval: 1m
    input_series:
      - {series: 'berth_moves_in_flight{zone="ill"}', values: 3x70}
      - {series: 'berth_moves_in_flight{zone="well"}', values: 3x50 2x20}
      - {series: 'berth_moves_in_flight{zone="quiet"}', values: 0x70}
    promql_expr_test:
      - expr: group by (zone) (ALERTS{alertname="BerthMovesStuck", alertstate="firing"})
        eval_time: 70m
        exp_samples: [{labels: '{zone="ill"}', value: 1}]

  - name: BerthStopsUnconfirmed
    interval: 1m
    input_series:
      - {series: 'berth_unconfirmed_stops{zone="ill"}', values: 2x70}
      - {series: 'berth_unconfirmed_stops{zone="well"}', values: 2x50 0 2x20}
    promql_expr_test:
      - expr: group by (zone) (ALERTS{alertname="BerthStopsUnconfirmed", alertstate="firing"})
        eval_time: 70m
        exp_samples: [{labels: '{zone="ill"}', value: 1}]

  - name: BerthMachinesAvoided
    interval: 1m
    input_series:
      - {series: 'berth_avoided_machines{zone="ill"}', values: 1x20}
      - {series: 'berth_avoided_machines{zone="well"}', values: 0x15 1x5}
    promql_expr_test:
      - expr: group by (zone) (ALERTS{alertname="BerthMachinesAvoided", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{zone="ill"}', value: 1}]

  - name: BerthObserverDown
    interval: 1m
    input_series:
      - {series: 'berth_ready{zone="ill", role="observer"}', values: 1x5 stale}
      - {series: 'berth_ready{zone="well", role="observer"}', values: 1x20}
      - {series: 'berth_ready{zone="unobserved", role="agent"}', values: 1x20}
    promql_expr_test:
      - expr: group by (zone) (ALERTS{alertname="BerthObserverDown", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{zone="ill"}', value: 1}]

  - name: BerthObserverBehind
    interval: 1m
    input_series:
      - {series: 'berth_observer_lag_seconds{zone="ill"}', values: 0+60x20}
      - {series: 'berth_observer_lag_seconds{zone="well"}', values: 300x5 1x15}
    promql_expr_test:
      - expr: group by (zone) (ALERTS{alertname="BerthObserverBehind", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{zone="ill"}', value: 1}]
