apiVersion: apps/v1
kind: Deployment
metadata:
  name: centrifuge-ingest
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: ingest}
  template:
    metadata:
      labels: {app.kubernetes.io/component: ingest}
    spec:
      containers:
        - name: centrifuge
          args: [ingest, --config, /etc/centrifuge/centrifuge.toml]
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
---
# POST /v1/jobs, for producers that do not use Kafka.
apiVersion: v1
kind: Service
metadata:
  name: centrifuge-ingest
spec:
  selector: {app.kubernetes.io/component: ingest}
  ports:
    - {name: http, port: 7070, targetPort: http}
