# For a Prometheus without the Operator. Mount the API_TOKEN key of the Secret named centrifuge at credentials_file.
scrape_configs:
  - job_name: centrifuge
    authorization:
      credentials_file: /etc/prometheus/centrifuge/API_TOKEN
    kubernetes_sd_configs:
      - role: pod
        # Every pod that matches is sent the token, so name only Centrifuge's namespace.
        namespaces: {names: [default]}
        selectors:
          - {role: pod, label: app.kubernetes.io/name=centrifuge}
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: http, action: keep}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
