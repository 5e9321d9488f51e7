apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: redis
spec:
  secretTargetRef:
    - {parameter: password, name: signoff, key: REDIS_PASSWORD}
---
# The list holds only messages that no worker has taken. When every slot is busy and nothing
# waits, it is as empty as when all are idle. So this grows at once and shrinks slowly, and a pod
# that is told to stop finishes its calls first. Jobs that wait at the model's rate limit are not in
# the list, since more pods would not help them.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: llm
spec:
  scaleTargetRef: {name: llm}
  # Not 0: the only worker would be stopped as soon as it had taken the only message.
  minReplicaCount: 1
  maxReplicaCount: 8  # Keep 32 calls for each within your rate limit.
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 0
          policies:
            - {type: Percent, value: 100, periodSeconds: 30}
        scaleDown:
          stabilizationWindowSeconds: 600  # Longer than a model call can be.
          policies:
            - {type: Pods, value: 1, periodSeconds: 120}
  triggers:
    - type: redis
      metadata:
        # In full, since KEDA runs in another namespace.
        address: redis.signoff.svc.cluster.local:6379
        databaseIndex: "0"
        listName: llm
        # Replicas = waiting messages / this. At 32, a pod's slots, a job would wait a whole call.
        listLength: "4"
      authenticationRef: {name: redis}
