# Prometheus's alert rules for the metrics of flowfs run --metrics. Name this file in rule_files.
#
# A run's file outlives it, and that of a killed run says for ever what it said last. So each rule
# holds only for 900 s after what it rests on was written.
groups:
  - name: flowfs
    rules:
      - alert: FlowfsRequestHangs
        expr: >-
          flowfs_oldest_request_age_seconds > 60
          and time() - flowfs_update_timestamp_seconds < 900
        labels:
          severity: critical
        annotations:
          summary: >-
            A request on {{ $labels.directory }} has waited for {{ $value | humanizeDuration }}

      # Also for a run that the deadline ended between two scrapes.
      - alert: FlowfsDeadlineMissed
        expr: >-
          flowfs_timeouts_total > 0
          and time() - flowfs_last_timeout_timestamp_seconds < 900
        labels:
          severity: critical
        annotations:
          summary: A request on {{ $labels.directory }} has missed its deadline

      # The hang may hold the disk of the metrics too. Two minutes allow for a scrape each minute.
      - alert: FlowfsRunSilent
        expr: >-
          (time() - flowfs_update_timestamp_seconds) > 120 < 900
          and flowfs_running == 1
        labels:
          severity: warning
        annotations:
          summary: >-
            The run on {{ $labels.directory }} was killed or suspended, or cannot write its metrics
