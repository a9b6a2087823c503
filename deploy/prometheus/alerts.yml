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

      # A scheduler that keeps CPUs free for a large job can cause this too. `wikigate why JOB` tells the cases apart.
      - alert: WikigateNothingStarts
        expr: |
          max by (job) (wikigate_jobs{state="idle"}) > 0
            and max by (job) (wikigate_cpus{status="free"}) / max by (job) (wikigate_cpus{status="usable"}) > 0.25
            and sum by (job) (increase(wikigate_job_starts_total[15m])) == 0
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: Jobs wait, a quarter of the CPUs are free, and nothing starts

      # A start is refused as held whenever Maui tries more jobs than a limit of Slurm's allows, which is no fault.
      - alert: WikigateStartsFail
        expr: |
          sum by (job, cause) (increase(wikigate_job_starts_undone_total[30m])) > 10
            or sum by (job, cause) (increase(wikigate_job_starts_refused_total{cause!="held"}[30m])) > 10
        labels: { severity: warning }
        annotations:
          summary: "Starts keep failing ({{ $labels.cause }}); the history has each job and its error"

      - alert: WikigateSlurmStartsJobs
        expr: sum by (job) (increase(wikigate_job_starts_unscheduled_total[30m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Slurm has started jobs without the scheduler; run `wikigate doctor`

      - alert: WikigateMauiFull
        expr: max by (job, what) (wikigate_maui_left_out{what!~"jobs|task_lists"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Maui has no room for {{ $value }} {{ $labels.what }}"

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
