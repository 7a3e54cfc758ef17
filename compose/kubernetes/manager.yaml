apiVersion: apps/v1
kind: Deployment
metadata:
  name: centrifuge-manager
spec:
  replicas: 2 # one leads, the other stands by
  selector:
    matchLabels: {app.kubernetes.io/component: manager}
  template:
    metadata:
      labels: {app.kubernetes.io/component: manager}
    spec:
      containers:
        - name: centrifuge
          args: [manager, --config, /etc/centrifuge/centrifuge.toml]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
---
# The dashboard and the operator's API.
apiVersion: v1
kind: Service
metadata:
  name: centrifuge-manager
spec:
  selector: {app.kubernetes.io/component: manager}
  ports:
    - {name: http, port: 7070, targetPort: http}
