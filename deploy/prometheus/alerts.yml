# Alert rules for a Prometheus that scrapes each replica under the job name `wikigate`.
groups:
  - name: wikigate
    rules:
      - alert: WikigateDown
        expr: up{job="wikigate"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: WikigateDatabaseAway
        expr: wikigate_database_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach its database, so no job starts and no write is taken"

      - alert: WikigateSnapshotOld
        expr: wikigate_snapshot_age_seconds > 60
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} serves old data; /readyz says why"

      # Remove this one where no scheduler uses the gateway.
      - alert: WikigateSchedulerSilent
        expr: min by (job) (wikigate_scheduler_poll_age_seconds) > 300
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No scheduler has asked any replica for nodes in five minutes

      - alert: WikigateWikiRefusals
        expr: sum by (instance, code) (increase(wikigate_refusals_total{frontend="wiki", code=~"-350|-420|-422"}[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refuses Wiki requests with {{ $labels.code }}: a wrong clock, peer or key"

      - alert: WikigateCapacityLost
        expr: |
          max by (job, partition) (wikigate_partition_cpus{status="usable"})
            / max by (job, partition) (wikigate_partition_cpus{status="total"}) < 0.8
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of the CPUs of {{ $labels.partition }} are usable"
