# Needs ./signoff.yaml (`signoff init` writes one). A variable with no value here is passed through
# from your environment or ./.env, and only to the services that use it. See docs/operations.md.
name: signoff

x-environment: &environment
  SIGNOFF_CONFIG: /etc/signoff/signoff.yaml
  SIGNOFF_REDIS_URL: redis://redis:6379/0
  SIGNOFF_DATABASE_URL: postgresql://signoff@postgres:5432/signoff
  # Apart from the URL, where some characters would need escaping.
  PGPASSWORD: &postgres-password ${POSTGRES_PASSWORD:-signoff}
  SIGNOFF_AUDIT_KEY:
  SIGNOFF_OLD_AUDIT_KEYS:
  SIGNOFF_LOG_LEVEL:
  # Compose has no wildcard, so add any other of OpenTelemetry's variables here.
  OTEL_EXPORTER_OTLP_ENDPOINT:
  OTEL_EXPORTER_OTLP_HEADERS:
  OTEL_EXPORTER_OTLP_PROTOCOL:
  OTEL_EXPORTER_OTLP_TRACES_ENDPOINT:
  OTEL_EXPORTER_OTLP_TRACES_HEADERS:
  OTEL_EXPORTER_OTLP_TRACES_PROTOCOL:
  OTEL_RESOURCE_ATTRIBUTES:
  OTEL_SDK_DISABLED:
  OTEL_SERVICE_NAME:
  OTEL_TRACES_EXPORTER:
  OTEL_TRACES_SAMPLER:
  OTEL_TRACES_SAMPLER_ARG:
  OTEL_BSP_SCHEDULE_DELAY:

x-worker-environment: &worker-environment
  <<: *environment
  SIGNOFF_LEASE:
  SIGNOFF_STEP_TIMEOUT:
  SIGNOFF_ARCHIVE_AFTER:
  SIGNOFF_RETENTION:
  SIGNOFF_MAX_STORED:

x-signoff: &signoff
  build:
    context: .
    dockerfile: deploy/Dockerfile
  init: true
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [default, archive]
  depends_on:
    redis:
      condition: service_healthy
    postgres:
      condition: service_started  # Decisions go on while it is down.
  volumes:
    # The file alone, since its folder holds .env. Such a mount does not follow a rename: if your
    # editor or git replaces the file, `signoff reload` sees the old one. Then restart the workers.
    - type: bind
      source: ./signoff.yaml
      target: /etc/signoff/signoff.yaml
      read_only: true
      bind:
        # Otherwise Docker makes a directory in place of a missing file.
        create_host_path: false

x-worker-health: &worker-health
  test: [CMD, signoff, status, --check]
  interval: 30s
  timeout: 15s
  start_period: 30s

services:
  # No published port: whoever can reach Redis is an operator.
  redis:
    image: redis:7.4-alpine
    # An acknowledged decision must survive a crash, and must never be evicted.
    # Keep maxmemory to half of what the machine can spare: rewriting the log can double the use.
    command: >-
      redis-server --appendonly yes --appendfsync always
      --maxmemory 1gb --maxmemory-policy noeviction
    restart: unless-stopped
    volumes:
      - redis:/data
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]
      interval: 2s
      timeout: 2s
      retries: 30
      start_period: 5m  # To load a large file.

  # The archive. Only Signoff's own containers are on its network.
  postgres:
    image: postgres:17-alpine
    restart: unless-stopped
    shm_size: 256mb
    stop_grace_period: 60s
    networks: [archive]
    environment:
      # These are read only when the volume is new.
      POSTGRES_USER: signoff
      POSTGRES_PASSWORD: *postgres-password
      POSTGRES_INITDB_ARGS: --encoding=UTF8 --no-locale --data-checksums
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that sets up a new volume answers on the socket too.
      test: [CMD, pg_isready, --host=127.0.0.1, --port=5432, --username=signoff]
      interval: 5s
      timeout: 5s
      start_period: 5m  # To recover after a crash.

  server:
    <<: *signoff
    command: serve --host 0.0.0.0 --port 8470
    environment:
      <<: *environment
      SIGNOFF_MAX_OPEN:
      SIGNOFF_PUBLIC_URL:
      SIGNOFF_LOGIN_LIFETIME:
      SIGNOFF_OIDC_ISSUER:
      SIGNOFF_OIDC_CLIENT_ID:
      SIGNOFF_OIDC_CLIENT_SECRET:
      SIGNOFF_OIDC_SCOPES:
      SIGNOFF_OIDC_GROUPS_CLAIM:
      SLACK_BOT_TOKEN:
      SLACK_SIGNING_SECRET:
      SLACK_APP_TOKEN:
      SLACK_API_URL:
    ports:
      - 127.0.0.1:8470:8470
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen("http://127.0.0.1:8470/readyz", timeout=3)
      interval: 10s
      timeout: 5s
      start_period: 30s

  worker:
    <<: *signoff
    command: worker --queues propose,approve,notify
    stop_grace_period: 90s
    healthcheck: *worker-health
    environment:
      <<: *worker-environment
      # Add the variables that your lookups and webhooks name here too.
      SIGNOFF_PUBLIC_URL:
      SIGNOFF_SLACK_PACE:
      SLACK_BOT_TOKEN:
      SLACK_API_URL:

  # The one to scale: docker compose up --detach --scale llm=4
  llm:
    <<: *signoff
    command: worker --queues llm --concurrency 32
    # SIGNOFF_MODEL_TIMEOUT and 90 s to save the reply. An idle worker stops at once.
    stop_grace_period: 390s
    healthcheck: *worker-health
    environment:
      <<: *worker-environment
      SIGNOFF_MODEL:
      SIGNOFF_MODEL_PROVIDER:  # Add that cloud's variables here too.
      SIGNOFF_VERTEX_TOKEN:
      SIGNOFF_MODEL_TIMEOUT:
      SIGNOFF_MODEL_CALLS_PER_MINUTE:
      ANTHROPIC_API_KEY:
      ANTHROPIC_BASE_URL:

networks:
  archive:
    internal: true

volumes:
  redis:
  postgres:
