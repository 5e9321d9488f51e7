apiVersion: v1
kind: Service
metadata:
  name: server
spec:
  selector: {app.kubernetes.io/name: signoff, app.kubernetes.io/component: server}
  ports:
    - {name: http, port: 8470, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: server
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: signoff, app.kubernetes.io/component: server}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: server
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: signoff, app.kubernetes.io/component: server}
  template:
    metadata:
      labels: {app.kubernetes.io/name: signoff, app.kubernetes.io/component: server}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8470"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: signoff
          args: [serve, --host, 0.0.0.0, --port, "8470"]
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
            - name: SIGNOFF_OIDC_CLIENT_SECRET
              valueFrom:
                secretKeyRef: {name: signoff, key: SIGNOFF_OIDC_CLIENT_SECRET, optional: true}
            - name: SLACK_BOT_TOKEN
              valueFrom:
                secretKeyRef: {name: signoff, key: SLACK_BOT_TOKEN, optional: true}
            - name: SLACK_APP_TOKEN
              valueFrom:
                secretKeyRef: {name: signoff, key: SLACK_APP_TOKEN, optional: true}
            - name: SLACK_SIGNING_SECRET
              valueFrom:
                secretKeyRef: {name: signoff, key: SLACK_SIGNING_SECRET, optional: true}
          ports:
            - {name: http, containerPort: 8470}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # Requests keep arriving until the Service has dropped this pod.
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: policies, mountPath: /etc/signoff, readOnly: true}  # For `signoff doctor`.
      volumes:
        - name: tmp
          emptyDir: {}
        - name: policies
          configMap: {name: policies}
