# What the three Deployments share. Pods keep nothing on disk: jobs are in MySQL and the archive.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-role
spec:
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Keep this above the longest `timeout`, so that a stop repeats nothing.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: centrifuge
          image: centrifuge
          envFrom:
            - secretRef: {name: centrifuge}
          ports:
            - {name: http, containerPort: 7070}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/centrifuge, readOnly: true}
      volumes:
        - name: config
          configMap: {name: centrifuge}
