apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: signoff, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: signoff, app.kubernetes.io/component: worker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: signoff
          args: [worker, --queues, "propose,approve,notify"]
          envFrom:
            - configMapRef: {name: settings}
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: signoff, key: REDIS_PASSWORD}
            - name: SIGNOFF_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@redis:6379/0
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: signoff, key: POSTGRES_PASSWORD}
            - name: SIGNOFF_AUDIT_KEY
              valueFrom:
                secretKeyRef: {name: signoff, key: SIGNOFF_AUDIT_KEY, optional: true}
            - name: SIGNOFF_OLD_AUDIT_KEYS
              valueFrom:
                secretKeyRef: {name: signoff, key: SIGNOFF_OLD_AUDIT_KEYS, optional: true}
            - name: OTEL_EXPORTER_OTLP_HEADERS
              valueFrom:
                secretKeyRef: {name: signoff, key: OTEL_EXPORTER_OTLP_HEADERS, optional: true}
            - name: SLACK_BOT_TOKEN
              valueFrom:
                secretKeyRef: {name: signoff, key: SLACK_BOT_TOKEN, optional: true}
          # It holds back a rollout whose workers do not start. It is no liveness probe, since it
          # also fails while Redis is down, and a restart then would lose the work in hand.
          readinessProbe:
            exec:
              command: [signoff, status, --check]
            initialDelaySeconds: 5
            periodSeconds: 30
            timeoutSeconds: 15
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: policies, mountPath: /etc/signoff, readOnly: true}
      volumes:
        - name: tmp
          emptyDir: {}
        - name: policies
          configMap: {name: policies}
