# For `rule_files` in Prometheus. The first two expect the scrape job to be called alloclog.
groups:
  - name: alloclog
    rules:
      - alert: AlloclogAbsent
        expr: absent(up{job="alloclog"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No listener answers, so history may be being lost.

      - alert: AlloclogListenerDown
        expr: up{job="alloclog"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The listener {{ $labels.instance }} does not answer.

      - alert: AlloclogStreamDown
        expr: max by (cluster, stream) (alloclog_stream_connected{optional="false"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No listener follows {{ $labels.stream }} of {{ $labels.cluster }}.
          description: "`alloclog status` gives the reason, and `alloclog check` what to fix."

      - alert: AlloclogSpoolFull
        expr: alloclog_spool_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has stopped reading {{ $labels.cluster }}, because it can spool no more."
          description: Bring the database back, free the disk, or raise spool.max_size.

      - alert: AlloclogDatabaseDown
        expr: alloclog_database_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} can't store {{ $labels.cluster }}."
          description: Nothing is lost until the spool is full.

      # These two metrics exist only with the private database.
      - alert: AlloclogDiskFilling
        expr: alloclog_disk_free_bytes < 2 * alloclog_disk_reserve_bytes or predict_linear(alloclog_disk_free_bytes[6h], 86400) < alloclog_disk_reserve_bytes
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The disk of {{ $labels.instance }} is nearly full, or will be within a day.
          description: Make room, or run `alloclog db prune` and set retention.max_size.

      - alert: AlloclogDiskFull
        expr: alloclog_disk_free_bytes < alloclog_disk_reserve_bytes
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has stopped storing {{ $labels.cluster }}, because its disk is nearly full."
          description: Make room, or run `alloclog db prune --older-than AGE`. Recording then resumes by itself.

      - alert: AlloclogWebhookFailing
        expr: max by (cluster) (alloclog_webhook_failing) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The failures of {{ $labels.cluster }} do not reach the webhook.
          description: "`alloclog status` gives the reason. They are kept, and sent when the receiver is back."

      - alert: AlloclogLagging
        expr: alloclog_lag_seconds > 60 and alloclog_database_up == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The history of {{ $labels.cluster }} is {{ $value | humanizeDuration }} behind.

      # A listener that lost its place is no loss if a replica kept its own.
      - alert: AlloclogGap
        expr: min by (cluster, stream) (increase(alloclog_gaps_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} of {{ $labels.cluster }} may have a hole in its history."
          description: The view `gaps` says when and why.

      - alert: AlloclogRejects
        expr: max by (cluster) (increase(alloclog_rejects_total[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.cluster }} sent records that alloclog could not understand."
          description: The view `rejects` holds them.

      - alert: AlloclogNewIncident
        expr: max by (cluster, blame, suspect_kind) (alloclog_open_incidents{new="true", suspect_kind!="none"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} has a new error, with a suspect of the kind {{ $labels.suspect_kind }}."
          description: "`alloclog incidents` shows its error, its reach and its suspect."

      # For an alert that names the job, use alloclog_job_overdue, and group by namespace and job_name too.
      - alert: AlloclogWorkOverdue
        expr: max by (cluster, kind) (alloclog_overdue{kind!="no_success"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} has {{ $value }} overdue allocations of the kind {{ $labels.kind }}."
          description: "`alloclog report overdue` lists them, with what holds each."

      - alert: AlloclogScheduledJobNotSucceeding
        expr: max by (cluster) (alloclog_overdue{kind="no_success"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} scheduled jobs of {{ $labels.cluster }} have been due twice without a success."
          description: "`alloclog report overdue` lists them, and `alloclog why JOB` explains one."
