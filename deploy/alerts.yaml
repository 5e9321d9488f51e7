# Prometheus rules. Every server reports the whole installation, so take the max across servers and
# never the sum.
groups:
  - name: signoff
    rules:
      - alert: SignoffServerDown
        expr: absent(signoff_redis_up)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No server can be scraped, so clicks and requests may not be arriving.
      - alert: SignoffRedisDown
        expr: min(signoff_redis_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A server cannot reach Redis. Run `signoff doctor`.
      - alert: SignoffRedisNotWritable
        expr: min(signoff_redis_writable) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Redis answers, but saves nothing or lacks replicas. `signoff doctor` says why.
      - alert: SignoffRedisNearlyFull
        expr: max(signoff_redis_used_bytes) / (max(signoff_redis_limit_bytes) > 0) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A full Redis refuses every write. Raise maxmemory, or shorten SIGNOFF_RETENTION.
      - alert: SignoffArchiveFailing
        expr: max(signoff_archive_failing) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Workers cannot use the database, so Redis is filling. `signoff status` says why.
      - alert: SignoffArchiveBacklog
        expr: max(signoff_archive_oldest_seconds) > 900
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Ended decisions are late in leaving Redis. Check the database and the workers.
      - alert: SignoffQueueUnserved
        expr: max by (queue) (signoff_queue_slots) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker serves {{ $labels.queue }}, or Redis is too full for one to report.
      - alert: SignoffSocketModeDown
        expr: max(signoff_socket_mode_connected) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No server is connected to Slack, so no click can arrive. `signoff status` says why.
      - alert: SignoffDeadlinesLate
        expr: max(signoff_overdue_seconds) > 30
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Expiries and retries are running late. Check the workers and Redis.
      - alert: SignoffBacklog
        expr: max by (queue) (signoff_queue_oldest_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Jobs wait over a minute on {{ $labels.queue }}. Add workers.
      - alert: SignoffPoliciesDiffer
        # Longer than a rolling deploy, in which they are meant to.
        expr: max(signoff_policies_differing) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Workers run different policies. `signoff status` says which.
      - alert: SignoffReloadRefused
        expr: max(signoff_workers_refusing) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A worker refused its file, and could not start from it. `signoff status` says why.
      - alert: SignoffDecisionsFailing
        expr: max(sum by (instance) (increase(signoff_endings_total{status="failed"}[15m]))) > 0
        labels: {severity: warning}
        annotations:
          summary: Decisions have failed. See `signoff list --status failed`.
      - alert: SignoffModelErrors
        expr: max by (kind) (increase(signoff_model_errors_total[5m])) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Model calls keep failing ({{ $labels.kind }}).
      - alert: SignoffSlackErrors
        # The second half catches a series' first sample, in which increase() sees nothing.
        expr: >-
          max by (method, error) (increase(signoff_slack_errors_total[15m])) > 0
          or (
            max by (method, error) (signoff_slack_errors_total)
            unless max by (method, error) (last_over_time(signoff_slack_errors_total[1h] offset 15m))
          )
        labels: {severity: warning}
        annotations:
          summary: Slack answered {{ $labels.method }} with {{ $labels.error }}; a card may be missing.
      - alert: SignoffWebhookFailing
        expr: max by (webhook) (signoff_webhook_failing_seconds) > 300
        labels: {severity: warning}
        annotations:
          summary: Calls to {{ $labels.webhook }} keep failing. `signoff status` says why.
      - alert: SignoffWebhookBacklog
        expr: max by (webhook) (signoff_webhook_owed) > 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Decisions stay in Redis until {{ $labels.webhook }} has taken their events.
      - alert: SignoffWebhookGivenUp
        expr: max by (webhook) (increase(signoff_webhook_given_up_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: Events for {{ $labels.webhook }} were given up. `signoff audit export` has them.
      - alert: SignoffJobsLost
        expr: max by (queue) (increase(signoff_jobs_lost_total[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: Jobs on {{ $labels.queue }} crash or vanish. Look for "step crashed" and killed workers.
      - alert: SignoffOutcomeUnknown
        expr: max(signoff_unknown_outcome_oldest_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: A claim has lacked an outcome for over an hour. See `signoff list --unknown`.
