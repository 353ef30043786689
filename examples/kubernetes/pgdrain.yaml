# Keeps `pgdrain worker` running. docs/guides/without-aws.md says how to make the image and the
# secret. The worker reads the applied policies from the database, so it needs no config file.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pgdrain
spec:
  replicas: 1 # More are safe, and so is the overlap during a rolling update.
  selector:
    matchLabels: { app.kubernetes.io/name: pgdrain }
  template:
    metadata:
      labels: { app.kubernetes.io/name: pgdrain }
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60 # SIGTERM stops the worker at its next commit.
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: registry.example.com/pgdrain:0.2.0 # Your own image
          command: [pgdrain, worker, --json, --listen, "0.0.0.0:9810"]
          env:
            - name: PGDRAIN_DSN
              valueFrom:
                secretKeyRef: { name: pgdrain, key: dsn }
            # libpq's default falls back to plain text without a word. With this, the worker stops.
            - { name: PGSSLMODE, value: verify-full }
            - { name: PGSSLROOTCERT, value: /etc/pgdrain/root.crt }
          ports:
            - { name: metrics, containerPort: 9810 }
          # This waits five minutes, because the worker outlasts a failover by itself. There is no
          # readiness probe: a worker that cannot tick must still be scraped.
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 30
            timeoutSeconds: 5
            failureThreshold: 10
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
            - { name: authority, mountPath: /etc/pgdrain, readOnly: true }
      volumes:
        - { name: tmp, emptyDir: {} }
        - name: authority
          secret:
            secretName: pgdrain
            items: [{ key: root.crt, path: root.crt }]
---
# Headless, so that Prometheus finds each pod and scrapes its own counters.
apiVersion: v1
kind: Service
metadata:
  name: pgdrain
  labels: { app.kubernetes.io/name: pgdrain }
spec:
  clusterIP: None
  selector: { app.kubernetes.io/name: pgdrain }
  ports:
    - { name: metrics, port: 9810, targetPort: metrics }
