# Each value of the chart that reaches a runtime pod, set to something other than its default.
images:
  registry: registry.example.com/team
  tag: pinned
  pullPolicy: Always
  pullSecrets: [{name: registry}]
hub:
  endpoint: https://hub.example.com
  proxy: http://proxy.example.com:3128
  noProxy: .example.com
  caBundle: |
    -----BEGIN CERTIFICATE-----
    AAAA
    -----END CERTIFICATE-----
mlflow: {trackingUri: "http://mlflow.example.com", registryUri: "http://registry.example.com"}
s3: {endpoint: "http://s3.example.com", region: eu-west-1}
modelCache: {type: claim, claimName: models, maxSize: 20Gi}
runtime:
  defaultRequests: {cpu: 500m, memory: 1Gi}
  drainTimeout: 90s
  startupTimeout: 10m
  env: [{name: WAKEFUL_LOG_LEVEL, value: debug}]
gpu:
  resourceName: nvidia.com/gpu.shared
  runtimeClassName: nvidia
  sharedMemory: 4Gi
  supplementalGroups: [44]
engines:
  vllm: {restricted: false}
