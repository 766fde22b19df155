schema:
  $schema: http://json-schema.org/draft-07/schema#
  additionalProperties: false
  definitions:
    duration:
      minimum: 0
      pattern: ^(([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+|[0-9]+)$
      type: [string, integer]
    env:
      items:
        additionalProperties: false
        properties:
          name: {minLength: 1, type: string}
          value: {type: string}
          valueFrom: {type: object}
        required: [name]
        type: object
      type: array
    quantity:
      minimum: 0
      pattern: ^([0-9]+(\.[0-9]+)?|\.[0-9]+)(m|[kMGTP]|[KMGTP]i)?$
      type: [string, number]
    ratio:
      maximum: 1
      minimum: 0
      pattern: ^(0?\.[0-9]+|0|1(\.0+)?)$
      type: [number, string]
    server:
      additionalProperties: false
      properties:
        gpuImage: {pattern: ^\S+$, type: string}
        image: {pattern: ^\S+$, type: string}
        restricted: {type: boolean}
      required: [image, gpuImage]
      type: object
    tolerations:
      items:
        additionalProperties: false
        properties:
          effect:
            enum: [NoSchedule, PreferNoSchedule, NoExecute]
          key: {type: string}
          operator:
            enum: [Exists, Equal]
          tolerationSeconds: {type: integer}
          value: {type: string}
        type: object
      type: array
    url: {pattern: '^$|^https?://\S+$', type: string}
  properties:
    alerts:
      additionalProperties: false
      properties:
        disabled:
          items: {type: string}
          type: array
          uniqueItems: true
        enabled: {type: boolean}
        kind:
          enum: [PrometheusRule, ConfigMap]
        labels:
          additionalProperties: {type: string}
          type: object
        patience: {minLength: 2, pattern: '^([0-9]+h)?([0-9]+m)?([0-9]+s)?$', type: string}
        ruleLabels:
          additionalProperties: {type: string}
          type: object
        thresholds:
          additionalProperties: false
          properties:
            errorRatio: {$ref: '#/definitions/ratio'}
            kvCacheRatio: {$ref: '#/definitions/ratio'}
            refusedRequests: {minimum: 0, type: integer}
            wakeSeconds:
              minimum: 0
              pattern: ^[0-9]*\.?[0-9]+$
              type: [number, string]
          required: [wakeSeconds, refusedRequests, errorRatio, kvCacheRatio]
          type: object
      required: [kind, patience, thresholds]
      type: object
    crds:
      additionalProperties: false
      properties:
        install: {type: boolean}
      type: object
    dashboard:
      additionalProperties: false
      properties:
        annotations:
          additionalProperties: {type: string}
          type: object
        enabled: {type: boolean}
        labels:
          additionalProperties: {type: string}
          type: object
      type: object
    databricks:
      additionalProperties: false
      properties:
        enabled: {type: boolean}
        idleTimeout: {$ref: '#/definitions/duration'}
        namespace: {pattern: '^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$', type: string}
        secretScopes:
          items: {pattern: '^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$', type: string}
          type: array
        variables:
          items: {pattern: '^[A-Za-z_]\w*$', type: string}
          type: array
      type: object
    engines:
      additionalProperties: false
      properties:
        llamacpp: {$ref: '#/definitions/server'}
        vllm: {$ref: '#/definitions/server'}
      type: object
    gateway:
      additionalProperties: false
      properties:
        affinity: {type: object}
        corsOrigins:
          items: {pattern: '^(\*|[A-Za-z][-+.A-Za-z0-9]*://[^/,*\s]+/?)$', type: string}
          type: array
        defaultEndpoint: {type: string}
        defaultNamespace: {minLength: 1, type: string}
        drainSeconds: {minimum: 0, type: integer}
        env: {$ref: '#/definitions/env'}
        nodeSelector:
          additionalProperties: {type: string}
          type: object
        podAnnotations:
          additionalProperties: {type: string}
          type: object
        podDisruptionBudget:
          additionalProperties: false
          properties:
            enabled: {type: boolean}
            maxUnavailable:
              type: [integer, string]
          type: object
        prefixRouting: {type: boolean}
        priorityClassName: {type: string}
        publicUrl: {$ref: '#/definitions/url'}
        replicas: {minimum: 1, type: integer}
        resources: {type: object}
        resume: {type: boolean}
        service:
          additionalProperties: false
          properties:
            annotations:
              additionalProperties: {type: string}
              type: object
            port: {maximum: 65535, minimum: 1, type: integer}
            type:
              enum: [ClusterIP, NodePort, LoadBalancer]
          type: object
        tolerations: {$ref: '#/definitions/tolerations'}
      type: object
    global: {type: object}
    gpu:
      additionalProperties: false
      properties:
        platform:
          enum: [auto, cuda, other]
        resourceName: {minLength: 1, type: string}
        runtimeClassName: {type: string}
        sharedMemory: {$ref: '#/definitions/quantity'}
        sharing:
          additionalProperties: false
          properties:
            minAwake: {$ref: '#/definitions/duration'}
            minIdle: {$ref: '#/definitions/duration'}
            scope:
              enum: [cluster, namespace, none]
          required: [scope]
          type: object
        supplementalGroups:
          items: {minimum: 0, type: integer}
          type: array
        tolerations: {$ref: '#/definitions/tolerations'}
      type: object
    httpRoute:
      additionalProperties: false
      if:
        properties:
          enabled: {const: true}
      properties:
        enabled: {type: boolean}
        hostnames:
          items: {minLength: 1, type: string}
          type: array
        parentRefs:
          items: {type: object}
          type: array
        timeoutSeconds: {maximum: 99999, minimum: 1, type: integer}
      then:
        properties:
          parentRefs: {minItems: 1}
        required: [parentRefs]
      type: object
    hub:
      additionalProperties: false
      properties:
        caBundle: {pattern: ^$|-----BEGIN CERTIFICATE-----, type: string}
        endpoint: {$ref: '#/definitions/url'}
        noProxy: {type: string}
        proxy: {$ref: '#/definitions/url'}
      type: object
    images:
      additionalProperties: false
      properties:
        control: {minLength: 1, type: string}
        pullPolicy:
          enum: [Always, IfNotPresent, Never]
        pullSecrets:
          items:
            additionalProperties: false
            properties:
              name: {minLength: 1, type: string}
            required: [name]
            type: object
          type: array
        registry: {type: string}
        runtime: {minLength: 1, type: string}
        runtimeCuda: {minLength: 1, type: string}
        tag:
          type: [string, integer]
      type: object
    ingress:
      additionalProperties: false
      if:
        properties:
          enabled: {const: true}
      properties:
        annotations:
          additionalProperties: {type: string}
          type: object
        className: {type: string}
        enabled: {type: boolean}
        host: {pattern: '^[-a-z0-9.*]*$', type: string}
        timeoutSeconds: {minimum: 1, type: integer}
        tlsSecretName: {type: string}
      then:
        properties:
          host: {minLength: 1}
        required: [host]
      type: object
    jobs:
      additionalProperties: false
      properties:
        database:
          enum: ['', sqlite, postgresql]
        postgresql:
          additionalProperties: false
          properties:
            secretKey: {minLength: 1, type: string}
            secretName: {type: string}
          type: object
        sqlite:
          additionalProperties: false
          properties:
            existingClaim: {type: string}
            size: {pattern: '^[0-9]+(\.[0-9]+)?[MGT]i?$', type: string}
            storageClassName: {type: string}
          type: object
      type: object
    keys:
      additionalProperties: false
      if:
        properties:
          enabled: {const: false}
      properties:
        enabled: {type: boolean}
        existingSecret: {type: string}
      required: [enabled]
      then:
        properties:
          existingSecret: {const: ''}
      type: object
    mlflow:
      additionalProperties: false
      properties:
        registryUri: {type: string}
        secretName: {minLength: 1, type: string}
        trackingUri: {type: string}
      type: object
    modelCache:
      additionalProperties: false
      else:
        properties:
          claimName: {const: ''}
      if:
        properties:
          type: {const: claim}
      properties:
        claimName: {type: string}
        hostPath: {pattern: '^(/[^/]+){2,}/?$', type: string}
        maxSize: {$ref: '#/definitions/quantity'}
        nodeSelector:
          additionalProperties: {type: string}
          type: object
        type:
          enum: [node, claim, none]
      then:
        properties:
          claimName: {minLength: 1}
        required: [claimName]
      type: object
    namespaces:
      items: {pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$', type: string}
      type: array
      uniqueItems: true
    operator:
      additionalProperties: false
      properties:
        affinity: {type: object}
        env: {$ref: '#/definitions/env'}
        nodeSelector:
          additionalProperties: {type: string}
          type: object
        podAnnotations:
          additionalProperties: {type: string}
          type: object
        priorityClassName: {type: string}
        replicas: {minimum: 1, type: integer}
        resources: {type: object}
        tolerations: {$ref: '#/definitions/tolerations'}
      type: object
    podMonitor:
      additionalProperties: false
      properties:
        enabled: {type: boolean}
        interval: {pattern: '^([0-9]+(ms|s|m|h))+$', type: string}
        labels:
          additionalProperties: {type: string}
          type: object
      type: object
    runtime:
      additionalProperties: false
      properties:
        defaultRequests:
          additionalProperties: {$ref: '#/definitions/quantity'}
          type: object
        drainTimeout: {$ref: '#/definitions/duration'}
        env: {$ref: '#/definitions/env'}
        startupTimeout: {$ref: '#/definitions/duration'}
      type: object
    s3:
      additionalProperties: false
      properties:
        endpoint: {$ref: '#/definitions/url'}
        region: {type: string}
        secretName: {minLength: 1, type: string}
      type: object
    signing:
      additionalProperties: false
      properties:
        existingSecret: {type: string}
      type: object
    tracing:
      additionalProperties: false
      properties:
        endpoint: {pattern: '^(https?://[^\s]+)?$', type: string}
        sampleRatio: {$ref: '#/definitions/ratio'}
      type: object
    upgrade:
      additionalProperties: false
      properties:
        concurrency: {minimum: 1, type: integer}
        maxFailures: {minimum: 0, type: integer}
      type: object
  type: object
values:
  alerts:
    disabled: []
    enabled: false
    kind: PrometheusRule
    labels: {}
    patience: 5m
    ruleLabels: {}
    thresholds: {errorRatio: 0.05, kvCacheRatio: 0.9, refusedRequests: 0, wakeSeconds: 60}
  crds: {install: true}
  dashboard:
    annotations: {}
    enabled: false
    labels: {grafana_dashboard: '1'}
  databricks:
    enabled: false
    idleTimeout: 5m
    namespace: ''
    secretScopes: []
    variables: []
  engines:
    llamacpp: {gpuImage: ghcr.io/ggml-org/llama.cpp, image: ghcr.io/ggml-org/llama.cpp, restricted: true}
    vllm: {gpuImage: docker.io/vllm/vllm-openai, image: docker.io/vllm/vllm-openai-cpu, restricted: true}
  gateway:
    affinity: {}
    corsOrigins: []
    defaultEndpoint: ''
    defaultNamespace: default
    drainSeconds: 300
    env: []
    nodeSelector: {}
    podAnnotations: {}
    podDisruptionBudget: {enabled: true, maxUnavailable: 1}
    prefixRouting: true
    priorityClassName: ''
    publicUrl: ''
    replicas: 2
    resources:
      limits: {memory: 2Gi}
      requests: {cpu: 100m, memory: 192Mi}
    resume: true
    service:
      annotations: {}
      port: 80
      type: ClusterIP
    tolerations: []
  gpu:
    platform: auto
    resourceName: nvidia.com/gpu
    runtimeClassName: ''
    sharedMemory: 1Gi
    sharing: {minAwake: 30s, minIdle: 10s, scope: cluster}
    supplementalGroups: []
    tolerations:
    - {effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}
  httpRoute:
    enabled: false
    hostnames: []
    parentRefs: []
    timeoutSeconds: 3600
  hub: {caBundle: '', endpoint: '', noProxy: '', proxy: ''}
  images:
    control: wakeful-control
    pullPolicy: IfNotPresent
    pullSecrets: []
    registry: ''
    runtime: wakeful-runtime
    runtimeCuda: wakeful-runtime-cuda
    tag: ''
  ingress:
    annotations: {}
    className: ''
    enabled: false
    host: ''
    timeoutSeconds: 3600
    tlsSecretName: ''
  jobs:
    database: ''
    postgresql: {secretKey: url, secretName: ''}
    sqlite: {existingClaim: '', size: 10Gi, storageClassName: ''}
  keys: {enabled: true, existingSecret: ''}
  mlflow: {registryUri: '', secretName: wakeful-mlflow, trackingUri: ''}
  modelCache:
    claimName: ''
    hostPath: /var/lib/wakeful
    maxSize: 100Gi
    nodeSelector: {kubernetes.io/os: linux}
    type: node
  namespaces: []
  operator:
    affinity: {}
    env: []
    nodeSelector: {}
    podAnnotations: {}
    priorityClassName: ''
    replicas: 1
    resources:
      limits: {memory: 1Gi}
      requests: {cpu: 50m, memory: 192Mi}
    tolerations: []
  podMonitor:
    enabled: false
    interval: 15s
    labels: {}
  runtime:
    defaultRequests: {cpu: '1', memory: 2Gi}
    drainTimeout: 5m
    env: []
    startupTimeout: 1h
  s3: {endpoint: '', region: '', secretName: wakeful-s3}
  signing: {existingSecret: ''}
  tracing: {endpoint: '', sampleRatio: 1}
  upgrade: {concurrency: 3, maxFailures: 0}
