# Needs ./signoff.yaml (`signoff init` writes one). A variable with no value here is passed through
# from your environment, and only to the services that use it.
name: signoff

x-environment: &environment
  SIGNOFF_CONFIG: /etc/signoff/signoff.yaml
  SIGNOFF_REDIS_URL: redis://redis:6379/0
  SIGNOFF_MODEL:

x-signoff: &signoff
  build:
    context: .
    dockerfile: deploy/Dockerfile
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    redis:
      condition: service_healthy
  volumes:
    - type: bind
      source: ./signoff.yaml
      target: /etc/signoff/signoff.yaml
      read_only: true
      bind:
        # Otherwise Docker makes a directory in place of a missing file.
        create_host_path: false

services:
  # No published port: whoever can reach Redis is an operator.
  redis:
    image: redis:7.4-alpine
    # An acknowledged decision must survive a crash, and must never be evicted.
    command: redis-server --appendonly yes --appendfsync always --maxmemory-policy noeviction
    restart: unless-stopped
    volumes:
      - redis:/data
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]
      interval: 2s
      timeout: 2s
      retries: 30

  server:
    <<: *signoff
    command: serve --host 0.0.0.0 --port 8470
    environment:
      <<: *environment
      SLACK_BOT_TOKEN:
      SLACK_SIGNING_SECRET:
      SLACK_APP_TOKEN:
    ports:
      - 127.0.0.1:8470:8470
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen("http://127.0.0.1:8470/healthz", timeout=3)
      interval: 10s
      timeout: 5s
      start_period: 20s

  worker:
    <<: *signoff
    command: worker --queues propose,approve,notify
    stop_grace_period: 1m
    environment:
      <<: *environment
      SLACK_BOT_TOKEN:

  # The one to scale: docker compose up --scale llm=4
  llm:
    <<: *signoff
    command: worker --queues llm --concurrency 32
    stop_grace_period: 1m
    environment:
      <<: *environment
      ANTHROPIC_API_KEY:
      ANTHROPIC_BASE_URL:

volumes:
  redis:
