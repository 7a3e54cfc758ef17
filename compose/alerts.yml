# Prometheus alert rules for one cluster, scraped as the job `centrifuge`. docs/operations.md says what to do about each.
groups:
  - name: centrifuge-itself
    rules:
      - alert: CentrifugeDown
        expr: up{job="centrifuge"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: CentrifugeNoDirector
        expr: absent(centrifuge_director_ready == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No Director is ready, so nothing is accepted or delivered.

      - alert: CentrifugeDirectorNotReady
        expr: centrifuge_director_ready == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The Director at {{ $labels.instance }} takes no jobs."

      - alert: CentrifugeJobDBFailing
        expr: increase(centrifuge_jobdb_commit_errors_total[2m]) > 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot write to its JobDB."

      - alert: CentrifugeArchiveFailing
        expr: increase(centrifuge_archive_errors_total[5m]) > 0 and centrifuge_jobs_archiving > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot write to the archive."

      - alert: CentrifugeOutcomesFailing
        expr: increase(centrifuge_outcome_errors_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot write outcomes to the history or the topic."

      - alert: CentrifugeNoLeader
        expr: absent(centrifuge_manager_leader == 1)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: No Manager leads, so JobDBs are neither cycled nor drained.

      - alert: CentrifugeManagerProblem
        expr: centrifuge_manager_problems > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The Manager has a problem, which `centrifuge status` names.

      - alert: CentrifugeKafkaDown
        expr: centrifuge_kafka_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach Kafka."

      # Silent in a cluster without Kafka, which never had the series.
      - alert: CentrifugeNoIngest
        expr: absent(centrifuge_kafka_up) and on () count(last_over_time(centrifuge_kafka_up[1d]))
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No ingest is running, so jobs wait in Kafka.

      - alert: CentrifugeKafkaLagGrowing
        expr: sum by (topic) (centrifuge_kafka_lag) > 10000 and sum by (topic) (delta(centrifuge_kafka_lag[5m])) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.topic }} is {{ $value | humanize }} records behind, and falling further."

      - alert: CentrifugeIngestProblem
        expr: centrifuge_ingest_problems > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Records wait in Kafka for a cause that `centrifuge status` names.

      # An ingest often finds a loss as it starts, and so before its first scrape, which `increase` would miss.
      - alert: CentrifugeRecordsLost
        expr: >
          sum by (topic) (
            (centrifuge_kafka_records_lost_total unless centrifuge_kafka_records_lost_total offset 1h)
            or increase(centrifuge_kafka_records_lost_total[1h])
          ) > 0
        labels: { severity: critical }
        annotations:
          summary: "Kafka deleted {{ $value | humanize }} records of {{ $labels.topic }} before they were read."

      - alert: CentrifugeConfigRefused
        expr: centrifuge_config_last_reload_successful == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused its new config, and would not start with it."

  - name: centrifuge-deliveries
    rules:
      - alert: CentrifugeDestinationFailing
        expr: >
          sum by (destination) (rate(centrifuge_attempts_total{outcome!="succeeded"}[5m]))
          / sum by (destination) (rate(centrifuge_attempts_total[5m])) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the attempts to {{ $labels.destination }} fail."

      - alert: CentrifugeJobsGivenUp
        expr: sum by (reason) (increase(centrifuge_jobs_archived_total{reason=~"expired|exhausted"}[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Jobs are going to the archive as {{ $labels.reason }}, and will need a replay."

      - alert: CentrifugeJobsDiscarded
        expr: sum by (reason) (increase(centrifuge_jobs_archived_total{reason=~"refused|blocked"}[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Jobs are discarded as {{ $labels.reason }}, without a retry."

      - alert: CentrifugeJobsLate
        expr: centrifuge_oldest_job_seconds > 3600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A job has waited for over an hour at {{ $labels.instance }}."

      - alert: CentrifugeBacklogNearLimit
        expr: >-
          centrifuge_jobs_pending / centrifuge_director_max_jobs > 0.8
          or centrifuge_jobs_waiting_bytes / centrifuge_director_max_bytes > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The Director at {{ $labels.instance }} is {{ $value | humanizePercentage }} full."

      - alert: CentrifugeJobsSetAside
        expr: max(centrifuge_jobs_set_aside) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} damaged jobs were set aside; centrifuge status says where."

      - alert: CentrifugeOverflow
        expr: increase(centrifuge_jobs_archived_total{reason="overflow"}[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "The Director at {{ $labels.instance }} is full, and archives from its longest queue."

      - alert: CentrifugeRecordsRejected
        expr: sum(increase(centrifuge_ingest_records_total{outcome="rejected"}[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: A producer sends records that are no valid jobs.
