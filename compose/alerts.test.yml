# promtool test rules compose/alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: a destination that refuses fires, and one with a few failures does not
    interval: 1m
    input_series:
      - { series: 'centrifuge_attempts_total{destination="crm",outcome="refused"}', values: 0+90x20 }
      - { series: 'centrifuge_attempts_total{destination="crm",outcome="succeeded"}', values: 0+10x20 }
      - { series: 'centrifuge_attempts_total{destination="warehouse",outcome="failed"}', values: 0+5x20 }
      - { series: 'centrifuge_attempts_total{destination="warehouse",outcome="succeeded"}', values: 0+95x20 }
    alert_rule_test:
      - { eval_time: 5m, alertname: CentrifugeDestinationFailing, exp_alerts: [] }
      - eval_time: 15m
        alertname: CentrifugeDestinationFailing
        exp_alerts:
          - exp_labels: { severity: warning, destination: crm }
            exp_annotations: { summary: 90% of the attempts to crm fail. }

  - name: one ready Director is enough, and one that has vanished is not
    interval: 1m
    input_series:
      - { series: 'centrifuge_director_ready{instance="a"}', values: 0+0x20 }
      - { series: 'centrifuge_director_ready{instance="b"}', values: 1+0x10 stale }
    alert_rule_test:
      - { eval_time: 10m, alertname: CentrifugeNoDirector, exp_alerts: [] }
      - eval_time: 15m
        alertname: CentrifugeNoDirector
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "No Director is ready, so nothing is accepted or delivered." }

  - name: lag that is being caught up does not fire
    interval: 1m
    input_series:
      - { series: 'centrifuge_kafka_lag{topic="growing"}', values: 20000+1000x20 }
      - { series: 'centrifuge_kafka_lag{topic="shrinking"}', values: 900000-1000x20 }
    alert_rule_test:
      - eval_time: 20m
        alertname: CentrifugeKafkaLagGrowing
        exp_alerts:
          - exp_labels: { severity: critical, topic: growing }
            exp_annotations: { summary: "growing is 40k records behind, and falling further." }

  - name: ingests that have vanished fire, and a cluster that never had one does not
    interval: 1m
    input_series:
      - { series: 'centrifuge_kafka_up{instance="a"}', values: _x10 1+0x5 stale }
    alert_rule_test:
      - { eval_time: 8m, alertname: CentrifugeNoIngest, exp_alerts: [] }
      - { eval_time: 15m, alertname: CentrifugeNoIngest, exp_alerts: [] }
      - eval_time: 25m
        alertname: CentrifugeNoIngest
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "No ingest is running, so jobs wait in Kafka." }

  - name: lost records fire for an hour, be they found before the first scrape, and so does a lasting problem
    interval: 1m
    input_series:
      - { series: 'centrifuge_kafka_records_lost_total{topic="orders"}', values: 900+0x100 }
      - { series: 'centrifuge_kafka_records_lost_total{topic="jobs"}', values: 0+0x80 5+0x20 }
      - { series: 'centrifuge_ingest_problems{instance="a"}', values: 1+0x10 }
      - { series: 'centrifuge_ingest_problems{instance="b"}', values: 0+0x3 1 0+0x5 }
    alert_rule_test:
      - eval_time: 5m
        alertname: CentrifugeRecordsLost
        exp_alerts:
          - exp_labels: { severity: critical, topic: orders }
            exp_annotations: { summary: Kafka deleted 900 records of orders before they were read. }
      - eval_time: 90m
        alertname: CentrifugeRecordsLost
        exp_alerts:
          - exp_labels: { severity: critical, topic: jobs }
            exp_annotations: { summary: Kafka deleted 5 records of jobs before they were read. }
      - eval_time: 5m
        alertname: CentrifugeIngestProblem
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: Records wait in Kafka for a cause that `centrifuge status` names. }

  - name: discards and a nearly full Director fire, and a cancel does not
    interval: 1m
    input_series:
      - { series: 'centrifuge_jobs_archived_total{reason="refused"}', values: 0+1x10 }
      - { series: 'centrifuge_jobs_archived_total{reason="cancelled"}', values: 0+1x10 }
      - { series: 'centrifuge_jobs_pending{instance="a"}', values: 90+0x10 }
      - { series: 'centrifuge_director_max_jobs{instance="a"}', values: 100+0x10 }
    alert_rule_test:
      - eval_time: 10m
        alertname: CentrifugeJobsDiscarded
        exp_alerts:
          - exp_labels: { severity: warning, reason: refused }
            exp_annotations: { summary: "Jobs are discarded as refused, without a retry." }
      - eval_time: 10m
        alertname: CentrifugeBacklogNearLimit
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: The Director at a is 90% full. }

  - name: outcomes that keep failing fire, and a short outage does not
    interval: 1m
    input_series:
      - { series: 'centrifuge_outcome_errors_total{instance="long"}', values: 0+12x20 }
      - { series: 'centrifuge_outcome_errors_total{instance="short"}', values: 0 12 24+0x18 }
    alert_rule_test:
      - eval_time: 15m
        alertname: CentrifugeOutcomesFailing
        exp_alerts:
          - exp_labels: { severity: warning, instance: long }
            exp_annotations: { summary: long cannot write outcomes to the history or the topic. }
