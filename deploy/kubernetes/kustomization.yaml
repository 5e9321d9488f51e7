# Needs KEDA, your image, and the Secret `signoff` with REDIS_PASSWORD and POSTGRES_PASSWORD.
# See docs/operations.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: signoff  # Also in the address in scaler.yaml.
resources:
  - redis.yaml
  - postgres.yaml
  - network-policy.yaml
  - server.yaml
  - worker.yaml
  - llm.yaml
  - scaler.yaml
images:
  - name: signoff
    newName: registry.example.com/signoff
    newTag: 0.1.0
# A generated name ends in a hash of the content, so a change rolls the pods that read it.
configMapGenerator:
  - name: policies
    files: [signoff.yaml]
  - name: settings
    literals:
      - SIGNOFF_CONFIG=/etc/signoff/signoff.yaml
      # Its password is POSTGRES_PASSWORD in the Secret.
      - SIGNOFF_DATABASE_URL=postgresql://signoff@postgres:5432/signoff
      - SIGNOFF_ARCHIVE_AFTER=1h
      # For the web inbox. SIGNOFF_OIDC_CLIENT_SECRET goes in the Secret.
      # - SIGNOFF_PUBLIC_URL=https://signoff.example.com
      # - SIGNOFF_OIDC_ISSUER=https://id.example.com
      # - SIGNOFF_OIDC_CLIENT_ID=signoff
      # OpenTelemetry's variables go here too, but OTEL_EXPORTER_OTLP_HEADERS in the Secret.
      # - OTEL_EXPORTER_OTLP_ENDPOINT=http://collector.monitoring:4318
      # If you raise it, raise the grace period in llm.yaml and the window in scaler.yaml.
      - SIGNOFF_MODEL_TIMEOUT=5m
