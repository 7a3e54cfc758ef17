service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces: {receivers: [otlp], exporters: [jaeger_storage_exporter]}
  telemetry: {metrics: {level: none}}
extensions:
  jaeger_storage: {backends: {main: {memory: {max_traces: 100000}}}}
  jaeger_query:
    storage: {traces: main}
    http: {endpoint: "127.0.0.1:@jaeger_port@"}
    grpc: {endpoint: "127.0.0.1:@jaeger_grpc_port@"}
    ui: {assets_path: "@jaeger_page@"}
receivers:
  otlp:
    protocols:
      http: {endpoint: "127.0.0.1:@otlp_http_port@"}
      grpc: {endpoint: "127.0.0.1:@otlp_grpc_port@"}
exporters:
  jaeger_storage_exporter: {trace_storage: main}
