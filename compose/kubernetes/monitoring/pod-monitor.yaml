# For the Prometheus Operator; apply it in Centrifuge's namespace. Add the labels that your Prometheus selects by.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: centrifuge
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: centrifuge}
  # The alert rules look for job="centrifuge".
  jobLabel: app.kubernetes.io/name
  podMetricsEndpoints:
    - port: http
      path: /metrics
      authorization:
        credentials: {name: centrifuge, key: API_TOKEN}
