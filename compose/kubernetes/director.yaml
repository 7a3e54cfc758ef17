# Directors find each other through Consul, so they need no Service.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: centrifuge-director
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: director}
  template:
    metadata:
      labels: {app.kubernetes.io/component: director}
    spec:
      containers:
        - name: centrifuge
          args: [director, --config, /etc/centrifuge/centrifuge.toml]
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
          ports:
            - {name: rpc, containerPort: 7071}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: CENTRIFUGE__DIRECTOR__ADVERTISE
              value: $(POD_IP):7071
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: centrifuge-director
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: centrifuge-director}
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
  behavior:
    # Each Director that leaves has its waiting jobs copied to the others, so they leave one by one.
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: centrifuge-director
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/component: director}
