# kubectl apply -k compose/kubernetes, once the Secret named centrifuge exists (docs/deployment.md).
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ingest.yaml
  - director.yaml
  - manager.yaml
labels:
  - pairs: {app.kubernetes.io/name: centrifuge}
    includeSelectors: true
images:
  - name: centrifuge
    newName: centrifuge # where you pushed the image
    newTag: 0.2.0-dev
configMapGenerator:
  - name: centrifuge
    files: [centrifuge.toml]
    # The same name each time, so that a changed destination is reloaded and restarts no pod.
    options: {disableNameSuffixHash: true}
patches:
  - path: every-role.yaml
    target: {kind: Deployment}
