# Prometheus rules for slimgate. Each cluster needs a job of its own.
groups:
  - name: slimgate-nodes
    rules:
      - alert: SlimgateNodeDown
        expr: up{job=~".*slimgate.*"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: SlimgateShortOfDescriptors
        # Other programs export process_* too.
        expr: process_open_fds / process_max_fds > 0.8 and on (job, instance) slimdata_raft_has_consensus
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has used {{ $value | humanizePercentage }} of its open files."

      - alert: SlimgateTelemetryDropped
        expr: increase(slimgate_telemetry_dropped_total[5m]) > 0
        for: 10m
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.instance }} is dropping {{ $labels.signal }}. Its log has the cause."

  - name: slimgate-store
    rules:
      - alert: SlimgateNoConsensus
        expr: slimdata_raft_has_consensus == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} takes no data or async calls. Run `slimgate cluster`."

      - alert: SlimgateLeaderKeepsChanging
        expr: max by (job) (increase(slimdata_raft_leader_changes_total[15m])) > 5
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} keeps electing leaders. Check its network, disks and CPU."

      - alert: SlimgateQuotaNearlyUsed
        expr: max by (job) (sum without (kind) (slimdata_space_used_bytes) / (slimdata_space_quota_bytes > 0)) > 0.85
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} has used {{ $value | humanizePercentage }} of SlimGate__QuotaBytes."

      - alert: SlimgateDiskFull
        expr: slimdata_space_disk_full == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The data volume of {{ $labels.instance }} is full."

      - alert: SlimgateFilesMissing
        expr: slimdata_files_missing > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has no good copy of {{ $value }} files."

      - alert: SlimgateClockSkew
        expr: abs(slimdata_clock_skew_seconds) > 5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The clock of {{ $labels.instance }} is {{ $value }} s from the store's."

  - name: slimgate-functions
    rules:
      - alert: SlimgateFunctionFailing
        # The second condition keeps one failed call to a quiet function from raising it.
        expr: |
          sum by (job, function) (rate(slimgate_function_calls_total{code=~"5.."}[5m]))
            / sum by (job, function) (rate(slimgate_function_calls_total[5m])) > 0.05
          and sum by (job, function) (increase(slimgate_function_calls_total{code=~"5.."}[5m])) >= 5
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.function }} fail."

      - alert: SlimgateFunctionNotStarting
        expr: |
          max by (job, function) (slimfaas_autoscaler_current_replicas) > 0
          and max by (job, function) (slimfaas_autoscaler_ready_replicas) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.function }} is wanted, and has no ready replica."

      - alert: SlimgateCallsWaiting
        expr: sum by (job, function) (slimgate_function_waiting_calls) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Calls to {{ $labels.function }} keep waiting for a replica."

      - alert: SlimgateQueueBehind
        # Every node reports the whole cluster's queues, so they are not summed.
        expr: |
          max by (job, function) (slimgate_function_queue_oldest_age_seconds) > 900
          unless max by (job, function) (slimgate_function_queue_paused) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "An async call to {{ $labels.function }} is unfinished after {{ $value | humanizeDuration }}."

      - alert: SlimgateDeadLetters
        expr: max by (job, function) (delta(slimgate_function_queue_dead_letters[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Async calls to {{ $labels.function }} have failed for good."

      - alert: SlimgateEventsLost
        # The series begins with the first failure, which is therefore no increase.
        expr: |
          sum by (job, function) (
            increase(slimgate_event_failures_total[15m]) > 0
            or (slimgate_event_failures_total unless last_over_time(slimgate_event_failures_total[1h] offset 15m))
          )
        labels: { severity: warning }
        annotations:
          summary: "Events were not delivered to {{ $labels.function }}."

  - name: slimgate-ingress
    rules:
      - alert: SlimgateConnectionsRefused
        expr: increase(slimgate_connections_dropped_total{reason="limit"}[5m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} turns callers away at SlimGate__MaxConnections."

      - alert: SlimgateCertificateExpiring
        expr: min by (job, certificate) (slimgate_tls_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Certificate {{ $labels.certificate }} of {{ $labels.job }} has {{ $value | humanizeDuration }} left."

      - alert: SlimgateCertificateUnusable
        expr: slimgate_tls_certificate_reload_failing == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot use the new files of certificate {{ $labels.certificate }}."

      - alert: SlimgateHostConflict
        expr: max by (job) (slimgate_host_conflicts) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Two functions of {{ $labels.job }} claim one host. The log names them."

  - name: slimgate-scaling
    rules:
      - alert: SlimgateTriggerInvalid
        # A sleeping function's triggers are not read.
        expr: |
          max by (job, function, metric) (slimfaas_autoscaler_trigger_valid) == 0
          and on (job, function) slimfaas_autoscaler_current_replicas > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.function }} cannot shrink or sleep: its trigger {{ $labels.metric }} has no value."

      - alert: SlimgateKafkaUnreadable
        expr: max by (job, function, topic, group) (slimgate_kafka_up) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Messages in {{ $labels.topic }} cannot wake {{ $labels.function }}."

  # For dashboards that were made for SlimFaas.
  - name: slimgate-slimfaas-names
    rules:
      - record: slimdata_snapshot_last_duration_milliseconds
        expr: slimdata_snapshot_last_duration_seconds * 1000
      - record: slimdata_command_batch_last_raft_latency_milliseconds
        expr: slimdata_command_batch_last_raft_latency_seconds * 1000
