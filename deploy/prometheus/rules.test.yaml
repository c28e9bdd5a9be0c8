# Run with `promtool test rules rules.test.yaml`. Samples are a minute apart.
rule_files: [rules.yaml]
tests:
  - name: a node that is down, and not one that restarts or another job
    interval: 1m
    input_series:
      - series: up{job="slimgate", instance="a"}
        values: 0x40
      - series: up{job="slimgate", instance="b"}
        values: 1x8 0 1x30
      - series: up{job="other", instance="c"}
        values: 0x40
    alert_rule_test:
      - alertname: SlimgateNodeDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: slimgate, instance: a }
            exp_annotations: { summary: "a does not answer scrapes." }

  - name: a node's descriptors, and not another program's
    interval: 1m
    input_series:
      - series: process_open_fds{job="slimgate", instance="a"}
        values: 90x40
      - series: process_max_fds{job="slimgate", instance="a"}
        values: 100x40
      - series: slimdata_raft_has_consensus{job="slimgate", instance="a"}
        values: 1x40
      - series: process_open_fds{job="other"}
        values: 90x40
      - series: process_max_fds{job="other"}
        values: 100x40
    alert_rule_test:
      - alertname: SlimgateShortOfDescriptors
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: slimgate, instance: a }
            exp_annotations: { summary: "a has used 90% of its open files." }

  - name: drops that go on, and not one burst
    interval: 1m
    input_series:
      - series: slimgate_telemetry_dropped_total{job="slimgate", instance="a", signal="traces"}
        values: 0+5x40
      - series: slimgate_telemetry_dropped_total{job="slimgate", instance="a", signal="logs"}
        values: 0x10 9x30
    alert_rule_test:
      - alertname: SlimgateTelemetryDropped
        eval_time: 14m
        exp_alerts:
          - exp_labels: { severity: info, job: slimgate, instance: a, signal: traces }
            exp_annotations: { summary: "a is dropping traces. Its log has the cause." }

  - name: a lost quorum, and not an election
    interval: 1m
    input_series:
      - series: slimdata_raft_has_consensus{job="slimgate", instance="a"}
        values: 0x40
      - series: slimdata_raft_has_consensus{job="slimgate", instance="b"}
        values: 1x9 0 1x20
    alert_rule_test:
      - alertname: SlimgateNoConsensus
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, job: slimgate, instance: a }
            exp_annotations: { summary: "a takes no data or async calls. Run `slimgate cluster`." }

  - name: many elections, and not a rolling update
    interval: 1m
    input_series:
      - series: slimdata_raft_leader_changes_total{job="slimgate", instance="a"}
        values: 0+1x40
      - series: slimdata_raft_leader_changes_total{job="calm"}
        values: 0x10 1 2 3x30
    alert_rule_test:
      - alertname: SlimgateLeaderKeepsChanging
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: slimgate }
            exp_annotations: { summary: "slimgate keeps electing leaders. Check its network, disks and CPU." }

  - name: all kinds together, and not a quota that is unknown yet
    interval: 1m
    input_series:
      - series: slimdata_space_used_bytes{job="slimgate", instance="a", kind="sets"}
        values: 50x40
      - series: slimdata_space_used_bytes{job="slimgate", instance="a", kind="files"}
        values: 40x40
      - series: slimdata_space_quota_bytes{job="slimgate", instance="a"}
        values: 100x40
      - series: slimdata_space_used_bytes{job="slimgate", instance="b", kind="sets"}
        values: 50x40
      - series: slimdata_space_quota_bytes{job="slimgate", instance="b"}
        values: 0x40
    alert_rule_test:
      - alertname: SlimgateQuotaNearlyUsed
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: slimgate }
            exp_annotations: { summary: "slimgate has used 90% of SlimGate__QuotaBytes." }

  - name: a full disk
    interval: 1m
    input_series:
      - series: slimdata_space_disk_full{job="slimgate", instance="a"}
        values: 1x40
      - series: slimdata_space_disk_full{job="slimgate", instance="b"}
        values: 0x40
    alert_rule_test:
      - alertname: SlimgateDiskFull
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, job: slimgate, instance: a }
            exp_annotations: { summary: "The data volume of a is full." }

  - name: files that stay missing, and not a node that catches up
    interval: 1m
    input_series:
      - series: slimdata_files_missing{job="slimgate", instance="a"}
        values: 2x40
      - series: slimdata_files_missing{job="slimgate", instance="b"}
        values: 0x25 9x15
    alert_rule_test:
      - alertname: SlimgateFilesMissing
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning, job: slimgate, instance: a }
            exp_annotations: { summary: "a has no good copy of 2 files." }

  - name: a clock that is behind
    interval: 1m
    input_series:
      - series: slimdata_clock_skew_seconds{job="slimgate", instance="a"}
        values: -60x40
      - series: slimdata_clock_skew_seconds{job="slimgate", instance="b"}
        values: 1x40
    alert_rule_test:
      - alertname: SlimgateClockSkew
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: slimgate, instance: a }
            exp_annotations: { summary: "The clock of a is 60 s from the store's." }

  - name: a share of failures over all nodes, and not a few calls
    interval: 1m
    input_series:
      - series: slimgate_function_calls_total{job="slimgate", instance="a", function="f", code="200"}
        values: 0+90x40
      - series: slimgate_function_calls_total{job="slimgate", instance="b", function="f", code="503"}
        values: 0+10x40
      - series: slimgate_function_calls_total{job="slimgate", instance="a", function="g", code="500"}
        values: 0+0.5x40
    alert_rule_test:
      - alertname: SlimgateFunctionFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: slimgate, function: f }
            exp_annotations: { summary: "10% of the calls to f fail." }

  - name: a function that does not start, and not one that sleeps
    interval: 1m
    input_series:
      - series: slimfaas_autoscaler_current_replicas{job="slimgate", instance="a", function="f"}
        values: 1x40
      - series: slimfaas_autoscaler_ready_replicas{job="slimgate", instance="a", function="f"}
        values: 0x40
      - series: slimfaas_autoscaler_current_replicas{job="slimgate", instance="a", function="g"}
        values: 0x40
      - series: slimfaas_autoscaler_ready_replicas{job="slimgate", instance="a", function="g"}
        values: 0x40
    alert_rule_test:
      - alertname: SlimgateFunctionNotStarting
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, job: slimgate, function: f }
            exp_annotations: { summary: "f is wanted, and has no ready replica." }

  - name: a line that stays, and not a cold start
    interval: 1m
    input_series:
      - series: slimgate_function_waiting_calls{job="slimgate", instance="a", function="f"}
        values: 3x40
      - series: slimgate_function_waiting_calls{job="slimgate", instance="a", function="g"}
        values: 0x13 50 50 0x20
    alert_rule_test:
      - alertname: SlimgateCallsWaiting
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: slimgate, function: f }
            exp_annotations: { summary: "Calls to f keep waiting for a replica." }

  - name: an old call, once for the cluster, and not a paused queue
    interval: 1m
    input_series:
      - series: slimgate_function_queue_oldest_age_seconds{job="slimgate", instance="a", function="f"}
        values: 1200x40
      - series: slimgate_function_queue_oldest_age_seconds{job="slimgate", instance="b", function="f"}
        values: 1200x40
      - series: slimgate_function_queue_paused{job="slimgate", instance="a", function="f"}
        values: 0x40
      - series: slimgate_function_queue_oldest_age_seconds{job="slimgate", instance="a", function="g"}
        values: 1200x40
      - series: slimgate_function_queue_paused{job="slimgate", instance="a", function="g"}
        values: 1x40
    alert_rule_test:
      - alertname: SlimgateQueueBehind
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: slimgate, function: f }
            exp_annotations: { summary: "An async call to f is unfinished after 20m 0s." }

  - name: a new dead letter, and not old ones
    interval: 1m
    input_series:
      - series: slimgate_function_queue_dead_letters{job="slimgate", instance="a", function="f"}
        values: 0x15 1x25
      - series: slimgate_function_queue_dead_letters{job="slimgate", instance="a", function="g"}
        values: 7x40
    alert_rule_test:
      - alertname: SlimgateDeadLetters
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: slimgate, function: f }
            exp_annotations: { summary: "Async calls to f have failed for good." }

  - name: the first failure, and not an old one
    interval: 1m
    input_series:
      - series: slimgate_event_failures_total{job="slimgate", instance="a", function="f"}
        values: _x25 1x15
      - series: slimgate_event_failures_total{job="slimgate", instance="a", function="g"}
        values: 7x40
    alert_rule_test:
      - alertname: SlimgateEventsLost
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, job: slimgate, function: f }
            exp_annotations: { summary: "Events were not delivered to f." }

  - name: callers who are refused, and not idle ones that give way
    interval: 1m
    input_series:
      - series: slimgate_connections_dropped_total{job="slimgate", instance="a", reason="limit"}
        values: 0+5x40
      - series: slimgate_connections_dropped_total{job="slimgate", instance="a", reason="evicted"}
        values: 0+5x40
    alert_rule_test:
      - alertname: SlimgateConnectionsRefused
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: slimgate, instance: a, reason: limit }
            exp_annotations: { summary: "a turns callers away at SlimGate__MaxConnections." }

  - name: a certificate near its end on any node, and not one with a month left
    interval: 1m
    input_series:
      - series: slimgate_tls_certificate_expiry_timestamp_seconds{job="slimgate", instance="a", certificate="0"}
        values: 173400x40
      - series: slimgate_tls_certificate_expiry_timestamp_seconds{job="slimgate", instance="b", certificate="0"}
        values: 2592000x40
      - series: slimgate_tls_certificate_expiry_timestamp_seconds{job="slimgate", instance="a", certificate="1"}
        values: 2592000x40
    alert_rule_test:
      - alertname: SlimgateCertificateExpiring
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, job: slimgate, certificate: "0" }
            exp_annotations: { summary: "Certificate 0 of slimgate has 2d 0h 0m 0s left." }

  - name: files that stay unusable, and not a pair that is being written
    interval: 1m
    input_series:
      - series: slimgate_tls_certificate_reload_failing{job="slimgate", instance="a", certificate="0"}
        values: 1x40
      - series: slimgate_tls_certificate_reload_failing{job="slimgate", instance="a", certificate="1"}
        values: 0x9 1 0x20
    alert_rule_test:
      - alertname: SlimgateCertificateUnusable
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: slimgate, instance: a, certificate: "0" }
            exp_annotations: { summary: "a cannot use the new files of certificate 0." }

  - name: one alert for a conflict that every node sees
    interval: 1m
    input_series:
      - series: slimgate_host_conflicts{job="slimgate", instance="a"}
        values: 1x40
      - series: slimgate_host_conflicts{job="slimgate", instance="b"}
        values: 1x40
      - series: slimgate_host_conflicts{job="other", instance="c"}
        values: 0x40
    alert_rule_test:
      - alertname: SlimgateHostConflict
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: slimgate }
            exp_annotations: { summary: "Two functions of slimgate claim one host. The log names them." }

  - name: a trigger with no value, and not a sleeping function's
    interval: 1m
    input_series:
      - series: slimfaas_autoscaler_trigger_valid{job="slimgate", instance="a", function="f", metric="m"}
        values: 0x40
      - series: slimfaas_autoscaler_trigger_valid{job="slimgate", instance="a", function="f", metric="n"}
        values: 1x40
      - series: slimfaas_autoscaler_current_replicas{job="slimgate", instance="a", function="f"}
        values: 1x40
      - series: slimfaas_autoscaler_trigger_valid{job="slimgate", instance="a", function="g", metric="m"}
        values: 0x40
      - series: slimfaas_autoscaler_current_replicas{job="slimgate", instance="a", function="g"}
        values: 0x40
    alert_rule_test:
      - alertname: SlimgateTriggerInvalid
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: slimgate, function: f, metric: m }
            exp_annotations: { summary: "f cannot shrink or sleep: its trigger m has no value." }

  - name: a broker that stays away, and not one failed look
    interval: 1m
    input_series:
      - series: slimgate_kafka_up{job="slimgate", instance="a", function="f", topic="t", group="g"}
        values: 0x40
      - series: slimgate_kafka_up{job="slimgate", instance="a", function="f", topic="u", group="g"}
        values: 1x9 0 1x20
    alert_rule_test:
      - alertname: SlimgateKafkaUnreadable
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, job: slimgate, function: f, topic: t, group: g }
            exp_annotations: { summary: "Messages in t cannot wake f." }

  - name: SlimFaas's names, in milliseconds
    interval: 1m
    input_series:
      - series: slimdata_snapshot_last_duration_seconds
        values: 0.25x2
      - series: slimdata_command_batch_last_raft_latency_seconds
        values: 0.25x2
    promql_expr_test:
      - expr: slimdata_snapshot_last_duration_milliseconds
        eval_time: 1m
        exp_samples: [{ labels: slimdata_snapshot_last_duration_milliseconds, value: 250 }]
      - expr: slimdata_command_batch_last_raft_latency_milliseconds
        eval_time: 1m
        exp_samples: [{ labels: slimdata_command_batch_last_raft_latency_milliseconds, value: 250 }]
