apiVersion: v1
kind: Service
metadata:
  name: postgres
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: signoff, app.kubernetes.io/component: postgres}
  ports:
    - {name: postgres, port: 5432}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: postgres
spec:
  serviceName: postgres
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: signoff, app.kubernetes.io/component: postgres}
  template:
    metadata:
      labels: {app.kubernetes.io/name: signoff, app.kubernetes.io/component: postgres}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 70
        runAsGroup: 70
        fsGroup: 70
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgres
          image: postgres:17-alpine
          env:
            # Below the volume's root, which may hold lost+found and is not this user's own.
            - {name: PGDATA, value: /var/lib/postgresql/data/pgdata}
            # These are read only when the volume is new.
            - {name: POSTGRES_USER, value: signoff}
            - {name: POSTGRES_INITDB_ARGS, value: --encoding=UTF8 --no-locale --data-checksums}
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: signoff, key: POSTGRES_PASSWORD}
          ports:
            - {name: postgres, containerPort: 5432}
          # No liveness probe: a restart would begin a long recovery all over again.
          readinessProbe:
            exec:
              # Over TCP, since the server that sets up a new volume answers on the socket too.
              command: [pg_isready, --host=127.0.0.1, --port=5432, --username=signoff]
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
            - {name: socket, mountPath: /var/run/postgresql}
            - {name: shm, mountPath: /dev/shm}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: socket
          emptyDir: {}
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 256Mi}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
