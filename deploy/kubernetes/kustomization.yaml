# Needs KEDA, your image, and the Secret `signoff`. See docs/operations.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: signoff  # Also in the address in scaler.yaml.
resources:
  - redis.yaml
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
      # If you raise it, raise the grace period in llm.yaml and the window in scaler.yaml.
      - SIGNOFF_MODEL_TIMEOUT=5m
