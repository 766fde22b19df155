installation:
  engines:
    llamacpp: {gpuImage: 'ghcr.io/ggml-org/llama.cpp:server-cuda-b9282', image: 'ghcr.io/ggml-org/llama.cpp:server-b9282', restricted: true}
    vllm: {gpuImage: 'docker.io/vllm/vllm-openai:v0.35.0', image: 'docker.io/vllm/vllm-openai-cpu:v0.35.0', restricted: true}
  gatewayUrl: http://release-name-wakeful-gateway.default.svc
  gpu:
    platform: auto
    resourceName: nvidia.com/gpu
    runtimeClassName: ''
    sharedMemory: 1Gi
    sharing: {minAwake: 30s, minIdle: 10s, scope: cluster}
    supplementalGroups: []
    tolerations:
    - {effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}
  hub: {caBundle: '', endpoint: '', noProxy: '', proxy: ''}
  images:
    control: wakeful-control:0.1.0
    pullPolicy: IfNotPresent
    pullSecrets: []
    runtime: wakeful-runtime:0.1.0
    runtimeCuda: wakeful-runtime-cuda:0.1.0
  mlflow: {registryUri: '', secretName: wakeful-mlflow, trackingUri: ''}
  modelCache: {claimName: '', hostPath: /var/lib/wakeful, maxSize: 100Gi, type: node}
  runtime:
    defaultRequests: {cpu: '1', memory: 2Gi}
    drainTimeout: 5m
    env: []
    startupTimeout: 1h
  s3: {endpoint: '', region: '', secretName: wakeful-s3}
  upgrade: {concurrency: 3, maxFailures: 0}
manifests: manifests
objects:
  ConfigMap wakeful-endpoint-assistant:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: assistant}
        name: wakeful-endpoint-assistant
        namespace: default
  ConfigMap wakeful-endpoint-builtin-cpu:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: builtin-cpu}
        name: wakeful-endpoint-builtin-cpu
        namespace: default
  ConfigMap wakeful-endpoint-builtin-gpus:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: builtin-gpus}
        name: wakeful-endpoint-builtin-gpus
        namespace: default
  ConfigMap wakeful-endpoint-busy:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: busy}
        name: wakeful-endpoint-busy
        namespace: default
  ConfigMap wakeful-endpoint-chat:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: chat}
        name: wakeful-endpoint-chat
        namespace: default
  ConfigMap wakeful-endpoint-coder:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: coder}
        name: wakeful-endpoint-coder
        namespace: default
  ConfigMap wakeful-endpoint-drafted:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: drafted}
        name: wakeful-endpoint-drafted
        namespace: default
  ConfigMap wakeful-endpoint-drafts:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: drafts}
        name: wakeful-endpoint-drafts
        namespace: default
  ConfigMap wakeful-endpoint-editor:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: editor}
        name: wakeful-endpoint-editor
        namespace: default
  ConfigMap wakeful-endpoint-embed:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: embed}
        name: wakeful-endpoint-embed
        namespace: default
  ConfigMap wakeful-endpoint-every-field:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: every-field}
        name: wakeful-endpoint-every-field
        namespace: team
  ConfigMap wakeful-endpoint-fine-tuned:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: fine-tuned}
        name: wakeful-endpoint-fine-tuned
        namespace: default
  ConfigMap wakeful-endpoint-gguf:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: gguf}
        name: wakeful-endpoint-gguf
        namespace: default
  ConfigMap wakeful-endpoint-gpt:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: gpt}
        name: wakeful-endpoint-gpt
        namespace: default
  ConfigMap wakeful-endpoint-handler-gpu:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: handler-gpu}
        name: wakeful-endpoint-handler-gpu
        namespace: default
  ConfigMap wakeful-endpoint-large:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: large}
        name: wakeful-endpoint-large
        namespace: default
  ConfigMap wakeful-endpoint-llama:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: llama}
        name: wakeful-endpoint-llama
        namespace: default
  ConfigMap wakeful-endpoint-llamacpp-gpu:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: llamacpp-gpu}
        name: wakeful-endpoint-llamacpp-gpu
        namespace: default
  ConfigMap wakeful-endpoint-look:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: look}
        name: wakeful-endpoint-look
        namespace: default
  ConfigMap wakeful-endpoint-outside:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: outside}
        name: wakeful-endpoint-outside
        namespace: default
  ConfigMap wakeful-endpoint-poet:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: poet}
        name: wakeful-endpoint-poet
        namespace: default
  ConfigMap wakeful-endpoint-pyfunc:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: pyfunc}
        name: wakeful-endpoint-pyfunc
        namespace: default
  ConfigMap wakeful-endpoint-quick-larger:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: quick-larger}
        name: wakeful-endpoint-quick-larger
        namespace: default
  ConfigMap wakeful-endpoint-quick-small:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: quick-small}
        name: wakeful-endpoint-quick-small
        namespace: default
  ConfigMap wakeful-endpoint-qwen:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: qwen}
        name: wakeful-endpoint-qwen
        namespace: default
  ConfigMap wakeful-endpoint-rerank:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: rerank}
        name: wakeful-endpoint-rerank
        namespace: default
  ConfigMap wakeful-endpoint-speller:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: speller}
        name: wakeful-endpoint-speller
        namespace: default
  ConfigMap wakeful-endpoint-summarize:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: summarize}
        name: wakeful-endpoint-summarize
        namespace: default
  ConfigMap wakeful-endpoint-support:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: support}
        name: wakeful-endpoint-support
        namespace: default
  ConfigMap wakeful-endpoint-tuned:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: tuned}
        name: wakeful-endpoint-tuned
        namespace: default
  ConfigMap wakeful-endpoint-vllm-cpu:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: vllm-cpu}
        name: wakeful-endpoint-vllm-cpu
        namespace: default
  ConfigMap wakeful-endpoint-vllm-gpus:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: vllm-gpus}
        name: wakeful-endpoint-vllm-gpus
        namespace: default
  ConfigMap wakeful-endpoint-writer:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: writer}
        name: wakeful-endpoint-writer
        namespace: default
  ConfigMap wakeful-endpoint-writer-next:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: writer-next}
        name: wakeful-endpoint-writer-next
        namespace: default
  Deployment assistant-f1119998e6:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: assistant, wakeful.dev/revision: f1119998e6}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: assistant, wakeful.dev/revision: f1119998e6}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"HuggingFaceTB/SmolLM2-360M-Instruct","adapters":[{"name":"support","model":"/mnt/claims/models/adapters/support"},{"name":"sql","model":"/mnt/claims/models/adapters/sql"}]}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-assistant}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.memory}
            image: wakeful-runtime:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 8000, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              requests: {cpu: '1', memory: 2Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
            - {mountPath: /mnt/claims/models, name: volume-0, readOnly: true}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          volumes:
          - emptyDir: {}
            name: tmp
          - hostPath: {path: /var/lib/wakeful/models, type: Directory}
            name: cache
          - name: volume-0
            persistentVolumeClaim: {claimName: models}
  Deployment builtin-cpu-e7b7168aa3:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: builtin-cpu, wakeful.dev/revision: e7b7168aa3}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: builtin-cpu, wakeful.dev/revision: e7b7168aa3}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"acme/small","speculate":4,"defaults":{"temperature":1.0}}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-builtin-cpu}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.memory}
            image: wakeful-runtime:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 8000, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              requests: {cpu: '1', memory: 2Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          volumes:
          - emptyDir: {}
            name: tmp
          - hostPath: {path: /var/lib/wakeful/models, type: Directory}
            name: cache
  Deployment builtin-gpus-24e4839837:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: builtin-gpus, wakeful.dev/revision: 24e4839837}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: builtin-gpus, wakeful.dev/revision: 24e4839837}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"acme/big","gpus":2}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-builtin-gpus}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.memory}
            image: wakeful-runtime-cuda:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 8000, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              limits: {nvidia.com/gpu: '2'}
              requests: {cpu: '1', memory: 2Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
            - {mountPath: /dev/shm, name: shm}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          tolerations:
          - {effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}
          volumes:
          - emptyDir: {}
            name: tmp
          - hostPath: {path: /var/lib/wakeful/models, type: Directory}
            name: cache
          - emptyDir: {medium: Memory, sizeLimit: 1Gi}
            name: shm
  Deployment busy-3784a28fc5:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: busy, wakeful.dev/revision: 3784a28fc5}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: busy, wakeful.dev/revision: 3784a28fc5}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"HuggingFaceTB/SmolLM2-135M-Instruct","quantize":"int8"}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-busy}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.memory}
            image: wakeful-runtime:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 8000, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              limits: {cpu: '1', memory: 2Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          volumes:
          - emptyDir: {}
            name: tmp
          - hostPath: {path: /var/lib/wakeful/models, type: Directory}
            name: cache
  Deployment chat-599f539f14:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: chat, wakeful.dev/revision: 599f539f14}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: chat, wakeful.dev/revision: 599f539f14}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"HuggingFaceTB/SmolLM2-135M-Instruct","quantize":"int8"}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-chat}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.memory}
            image: wakeful-runtime:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 8000, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              requests: {cpu: '1', memory: 2Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          volumes:
          - emptyDir: {}
            name: tmp
          - hostPath: {path: /var/lib/wakeful/models, type: Directory}
            name: cache
  Deployment coder-bf89d0463f:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: coder, wakeful.dev/revision: bf89d0463f}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: coder, wakeful.dev/revision: bf89d0463f}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"Qwen/Qwen2.5-Coder-7B-Instruct","gpus":1}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-coder}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.memory}
            image: wakeful-runtime-cuda:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 8000, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              limits: {nvidia.com/gpu: '1'}
              requests: {cpu: '1', memory: 2Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
            - {mountPath: /dev/shm, name: shm}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          tolerations:
          - {effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}
          volumes:
          - emptyDir: {}
            name: tmp
          - hostPath: {path: /var/lib/wakeful/models, type: Directory}
            name: cache
          - emptyDir: {medium: Memory, sizeLimit: 1Gi}
            name: shm
  Deployment drafted-32d32b1a8e:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: drafted, wakeful.dev/revision: 32d32b1a8e}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: drafted, wakeful.dev/revision: 32d32b1a8e}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"HuggingFaceTB/SmolLM2-360M-Instruct","speculate":{"model":"HuggingFaceTB/SmolLM2-135M-Instruct","tokens":3}}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-drafted}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.memory}
            image: wakeful-runtime:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 8000, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              requests: {cpu: '1', memory: 2Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          volumes:
          - emptyDir: {}
            name: tmp
          - hostPath: {path: /var/lib/wakeful/models, type: Directory}
            name: cache
  Deployment drafts-31722721b8:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: drafts, wakeful.dev/revision: 31722721b8}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: drafts, wakeful.dev/revision: 31722721b8}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"HuggingFaceTB/SmolLM2-1.7B-Instruct","gpus":1}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-drafts}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.memory}
            image: wakeful-runtime-cuda:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 8000, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              limits: {nvidia.com/gpu: '1'}
              requests: {cpu: '1', memory: 2Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
            - {mountPath: /dev/shm, name: shm}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          tolerations:
          - {effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}
          volumes:
          - emptyDir: {}
            name: tmp
          - hostPath: {path: /var/lib/wakeful/models, type: Directory}
            name: cache
          - emptyDir: {medium: Memory, sizeLimit: 1Gi}
            name: shm
  Deployment editor-0e5ed6c1f8:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: editor, wakeful.dev/revision: 0e5ed6c1f8}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: editor, wakeful.dev/revision: 0e5ed6c1f8}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"HuggingFaceTB/SmolLM2-360M-Instruct","speculate":4}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-editor}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.memory}
            image: wakeful-runtime:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 8000, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              requests: {cpu: '1', memory: 2Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          volumes:
          - emptyDir: {}
            name: tmp
          - hostPath: {path: /var/lib/wakeful/models, type: Directory}
            name: cache
  Deployment embed-af511b9156:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: embed, wakeful.dev/revision: af511b9156}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: embed, wakeful.dev/revision: af511b9156}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"sentence-transformers/all-MiniLM-L6-v2"}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-embed}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.memory}
            image: wakeful-runtime:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 8000, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              requests: {cpu: '1', memory: 2Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          volumes:
          - emptyDir: {}
            name: tmp
          - hostPath: {path: /var/lib/wakeful/models, type: Directory}
            name: cache
  Deployment every-field-7010509c57:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: every-field, wakeful.dev/revision: 7010509c57}
      template:
        metadata:
          annotations: {example.com/note: kept}
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, team: search, wakeful.dev/endpoint: every-field, wakeful.dev/revision: 7010509c57}
        spec:
          affinity:
            nodeAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                nodeSelectorTerms:
                - matchExpressions:
                  - key: zone
                    operator: In
                    values: [a]
          automountServiceAccountToken: true
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"acme/big","engine":"builtin","revision":"v2","quantize":"int4","dtype":"bfloat16","max_context":2048,"speculate":{"model":"acme/small","revision":"v1","tokens":3},"rope_scaling":{"type":"yarn","factor":4.0},"adapters":[{"name":"sql","model":"acme/sql","revision":"v3"},{"name":"own","model":"/mnt/claims/models/own"}],"chat_template":"{{
                messages[0].content }} \u0024(HOME) é","prompt":[{"role":"system","content":"Be brief."},{"role":"user","content":"{question}"}],"defaults":{"temperature":0.5,"top_k":40,"top_p":0.9,"min_p":0.05,"typical_p":0.95,"repetition_penalty":1.1,"frequency_penalty":0.2,"presence_penalty":-0.2,"watermark":true,"max_tokens":256,"stop":["END"]},"trust_remote_code":true}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-every-field}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.memory}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {key: token, name: hub}
            - {name: PLAIN, value: '1'}
            - name: SECRET
              valueFrom:
                secretKeyRef: {key: key, name: team, optional: true}
            - name: NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            envFrom:
            - configMapRef: {name: shared}
              prefix: A_
            - secretRef: {name: team}
            image: wakeful-runtime:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 8000, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              limits: {cpu: '2', memory: 4Gi}
              requests: {cpu: 1500m, memory: 3Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache}
            - {mountPath: /mnt/claims/models, name: volume-0, readOnly: true}
            - {mountPath: /data, name: volume-1}
            - {mountPath: /etc/app, name: volume-2, readOnly: true}
            - {mountPath: /etc/keys, name: volume-3, readOnly: true}
          enableServiceLinks: false
          imagePullSecrets:
          - {name: pull}
          nodeSelector: {disk: ssd}
          priorityClassName: high
          runtimeClassName: gvisor
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          serviceAccountName: reader
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          tolerations:
          - {effect: NoExecute, key: spot, operator: Exists, tolerationSeconds: 30}
          topologySpreadConstraints:
          - {maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule}
          volumes:
          - emptyDir: {}
            name: tmp
          - emptyDir: {}
            name: cache
          - name: volume-0
            persistentVolumeClaim: {claimName: models}
          - name: volume-1
            persistentVolumeClaim: {claimName: data}
          - configMap: {name: app}
            name: volume-2
          - name: volume-3
            secret: {secretName: keys}
  Deployment fine-tuned-21888faffe:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: fine-tuned, wakeful.dev/revision: 21888faffe}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: fine-tuned, wakeful.dev/revision: 21888faffe}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"/mnt/claims/models/support/v3"}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-fine-tuned}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.memory}
            image: wakeful-runtime:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 8000, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              requests: {cpu: '1', memory: 2Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
            - {mountPath: /mnt/claims/models, name: volume-0, readOnly: true}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          volumes:
          - emptyDir: {}
            name: tmp
          - hostPath: {path: /var/lib/wakeful/models, type: Directory}
            name: cache
          - name: volume-0
            persistentVolumeClaim: {claimName: models}
  Deployment gguf-92c9fd823e:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: gguf, wakeful.dev/revision: 92c9fd823e}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: gguf, wakeful.dev/revision: 92c9fd823e}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"HuggingFaceTB/SmolLM2-360M-Instruct-GGUF:smollm2-360m-instruct-q8_0.gguf","engine":"llamacpp","max_context":4096}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_PORT, value: '18640'}
            - {name: WAKEFUL_WORKER_PORT, value: '18641'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-gguf}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {containerName: server, divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {containerName: server, divisor: '1', resource: requests.memory}
            image: wakeful-runtime:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 18640, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              requests: {cpu: 100m, memory: 256Mi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
              runAsGroup: 65532
              runAsNonRoot: true
              runAsUser: 65532
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
          - command: [bash, --norc, -c, "PATH=$$PATH:/app\nend() { [ -z \"$$server\" ] || kill -KILL -- \"-$$server\" \"-$$watcher\"; server=; } 2>/dev/null\ntrap 'end; exit 0' TERM INT\nserve() {\n  local\
                \ word order=(\"$$@\") variables=()\n  while IFS= read -r -d '' word <&3 || return; [ -n \"$$word\" ]; do\n    case $$word in\n      a*) order+=(\"$${word:1}\") ;;\n      v*) variables+=(\"\
                $${word:1}\") ;;\n    esac\n  done\n  set -m\n  (for word in \"$${variables[@]}\"; do export \"$$word\"; done; exec \"$${order[@]}\") \\\n    </dev/null >&3 2>&3 3>&- &\n  server=$$!\n \
                \ (read -r word <&3; kill -KILL -- \"-$$server\") &\n  watcher=$$!\n  set +m\n  wait \"$$server\"\n  word=$$?\n  end\n  (printf '\\0exit %d\\n' \"$$word\" >&3)\n} 2>/dev/null\nif [ -z \"\
                $$WAKEFUL_WORKER_PORT\" ]; then serve \"$$@\" 3<&0; exit; fi\necho \"The output of $$1 is in the log of the runtime's container.\"\nwhile :; do\n  { serve \"$$@\" 3<>\"/dev/tcp/127.0.0.1/$$WAKEFUL_WORKER_PORT\"\
                ; } 2>/dev/null\n  sleep 0.05\ndone\n", launcher, llama-server]
            env:
            - {name: WAKEFUL_WORKER_PORT, value: '18641'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - {name: HOME, value: /tmp}
            - {name: USER, value: wakeful}
            image: ghcr.io/ggml-org/llama.cpp:server-b9282
            imagePullPolicy: IfNotPresent
            lifecycle:
              preStop:
                httpGet: {path: /drained, port: 18640}
            name: server
            resources:
              requests: {cpu: '1', memory: 2Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
              runAsNonRoot: true
              runAsUser: 2000
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: 18640}
              periodSeconds: 2
              terminationGracePeriodSeconds: 1
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /var/cache/wakeful, name: cache, readOnly: true, subPath: default}
            - {mountPath: /tmp, name: server-tmp}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          volumes:
          - emptyDir: {}
            name: tmp
          - hostPath: {path: /var/lib/wakeful/models, type: Directory}
            name: cache
          - emptyDir: {}
            name: server-tmp
  Deployment gpt-f94566f71c:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: gpt, wakeful.dev/revision: f94566f71c}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: gpt, wakeful.dev/revision: f94566f71c}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"gpt-4o-mini","engine":"external","external":{"url":"https://api.openai.com/v1","api_key_secret_ref":{"name":"openai"}}}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-gpt}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.memory}
            - name: WAKEFUL_EXTERNAL_API_KEY
              valueFrom:
                secretKeyRef: {key: api-key, name: openai}
            image: wakeful-control:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 8000, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              requests: {cpu: 50m, memory: 128Mi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          volumes:
          - emptyDir: {}
            name: tmp
  Deployment handler-gpu-6228523e99:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: handler-gpu, wakeful.dev/revision: 6228523e99}
      template:
        metadata:
          annotations: {kubectl.kubernetes.io/default-container: handler}
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: handler-gpu, wakeful.dev/revision: 6228523e99}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"engine":"handler","gpus":1}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_PORT, value: '18640'}
            - {name: WAKEFUL_WORKER_PORT, value: '18641'}
            - {name: WAKEFUL_HANDLER_START_SECONDS, value: '3420'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            image: wakeful-control:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 18640, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 1
              httpGet: {path: /readyz, port: http}
              periodSeconds: 1
              timeoutSeconds: 5
            resources:
              requests: {cpu: 50m, memory: 128Mi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
              runAsGroup: 65532
              runAsNonRoot: true
              runAsUser: 65532
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
          - env:
            - {name: WAKEFUL_WORKER_PORT, value: '18641'}
            - {name: RUNPOD_WEBHOOK_GET_JOB, value: 'http://127.0.0.1:$(WAKEFUL_WORKER_PORT)/job-take/$ID?v=1'}
            - {name: RUNPOD_WEBHOOK_POST_OUTPUT, value: 'http://127.0.0.1:$(WAKEFUL_WORKER_PORT)/job-done/$RUNPOD_POD_ID/$ID?v=1'}
            - {name: RUNPOD_WEBHOOK_POST_STREAM, value: 'http://127.0.0.1:$(WAKEFUL_WORKER_PORT)/job-stream/$RUNPOD_POD_ID/$ID?v=1'}
            - {name: RUNPOD_WEBHOOK_PING, value: 'http://127.0.0.1:$(WAKEFUL_WORKER_PORT)/ping/$RUNPOD_POD_ID'}
            - {name: RUNPOD_PING_INTERVAL, value: '1000'}
            - {name: RUNPOD_SKIP_AUTO_SYSTEM_CHECKS, value: 'true'}
            - {name: RUNPOD_SKIP_GPU_CHECK, value: 'true'}
            - {name: RUNPOD_LOG_LEVEL, value: INFO}
            - {name: PYTHONUNBUFFERED, value: '1'}
            - {name: RUNPOD_ENDPOINT_ID, value: handler-gpu}
            - {name: RUNPOD_GPU_COUNT, value: '1'}
            - name: RUNPOD_POD_ID
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: RUNPOD_POD_HOSTNAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: RUNPOD_AI_API_KEY
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            image: acme/worker:1
            lifecycle:
              preStop:
                httpGet: {path: /drained, port: 18640}
            name: handler
            resources:
              limits: {nvidia.com/gpu: '1'}
              requests: {cpu: '1', memory: 2Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              runAsNonRoot: true
              runAsUser: 1000
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: 18640}
              periodSeconds: 2
              terminationGracePeriodSeconds: 1
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /dev/shm, name: shm}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          tolerations:
          - {effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}
          volumes:
          - emptyDir: {medium: Memory, sizeLimit: 1Gi}
            name: shm
  Deployment large-ab32a6e6f8:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: large, wakeful.dev/revision: ab32a6e6f8}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: large, wakeful.dev/revision: ab32a6e6f8}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"Qwen/Qwen2.5-32B-Instruct","engine":"vllm","engine_args":["--kv-cache-dtype=fp8"],"quantize":"fp8","max_context":16384,"gpus":4}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_PORT, value: '18640'}
            - {name: WAKEFUL_WORKER_PORT, value: '18641'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-large}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {containerName: server, divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {containerName: server, divisor: '1', resource: requests.memory}
            image: wakeful-runtime:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 18640, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              requests: {cpu: 100m, memory: 256Mi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
              runAsGroup: 65532
              runAsNonRoot: true
              runAsUser: 65532
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
            - {mountPath: /dev/shm, name: shm}
          - command: [bash, --norc, -c, "PATH=$$PATH:/app\nend() { [ -z \"$$server\" ] || kill -KILL -- \"-$$server\" \"-$$watcher\"; server=; } 2>/dev/null\ntrap 'end; exit 0' TERM INT\nserve() {\n  local\
                \ word order=(\"$$@\") variables=()\n  while IFS= read -r -d '' word <&3 || return; [ -n \"$$word\" ]; do\n    case $$word in\n      a*) order+=(\"$${word:1}\") ;;\n      v*) variables+=(\"\
                $${word:1}\") ;;\n    esac\n  done\n  set -m\n  (for word in \"$${variables[@]}\"; do export \"$$word\"; done; exec \"$${order[@]}\") \\\n    </dev/null >&3 2>&3 3>&- &\n  server=$$!\n \
                \ (read -r word <&3; kill -KILL -- \"-$$server\") &\n  watcher=$$!\n  set +m\n  wait \"$$server\"\n  word=$$?\n  end\n  (printf '\\0exit %d\\n' \"$$word\" >&3)\n} 2>/dev/null\nif [ -z \"\
                $$WAKEFUL_WORKER_PORT\" ]; then serve \"$$@\" 3<&0; exit; fi\necho \"The output of $$1 is in the log of the runtime's container.\"\nwhile :; do\n  { serve \"$$@\" 3<>\"/dev/tcp/127.0.0.1/$$WAKEFUL_WORKER_PORT\"\
                ; } 2>/dev/null\n  sleep 0.05\ndone\n", launcher, vllm, serve]
            env:
            - {name: WAKEFUL_WORKER_PORT, value: '18641'}
            - {name: HOME, value: /tmp}
            - {name: USER, value: wakeful}
            image: docker.io/vllm/vllm-openai:v0.35.0
            imagePullPolicy: IfNotPresent
            lifecycle:
              preStop:
                httpGet: {path: /drained, port: 18640}
            name: server
            resources:
              limits: {nvidia.com/gpu: '4'}
              requests: {cpu: '8', memory: 64Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
              runAsNonRoot: true
              runAsUser: 2000
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: 18640}
              periodSeconds: 2
              terminationGracePeriodSeconds: 1
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /var/cache/wakeful, name: cache, readOnly: true, subPath: default}
            - {mountPath: /dev/shm, name: shm}
            - {mountPath: /tmp, name: server-tmp}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          tolerations:
          - {effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}
          volumes:
          - emptyDir: {}
            name: tmp
          - hostPath: {path: /var/lib/wakeful/models, type: Directory}
            name: cache
          - emptyDir: {medium: Memory, sizeLimit: 1Gi}
            name: shm
          - emptyDir: {}
            name: server-tmp
  Deployment llama-f97790aa46:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: llama, wakeful.dev/revision: f97790aa46}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: llama, wakeful.dev/revision: f97790aa46}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"meta-llama/Llama-3.2-3B-Instruct","max_context":8192,"gpus":1}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-llama}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.memory}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {key: token, name: hugging-face}
            image: wakeful-runtime-cuda:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 8000, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              limits: {nvidia.com/gpu: '1'}
              requests: {cpu: '1', memory: 12Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
            - {mountPath: /dev/shm, name: shm}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          tolerations:
          - {effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}
          volumes:
          - emptyDir: {}
            name: tmp
          - hostPath: {path: /var/lib/wakeful/models, type: Directory}
            name: cache
          - emptyDir: {medium: Memory, sizeLimit: 1Gi}
            name: shm
  Deployment llamacpp-gpu-95261c04fa:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: llamacpp-gpu, wakeful.dev/revision: 95261c04fa}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: llamacpp-gpu, wakeful.dev/revision: 95261c04fa}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"acme/big-GGUF:Q4_K_M","engine":"llamacpp","engine_args":["--flash-attn","on"],"gpus":1}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_PORT, value: '18640'}
            - {name: WAKEFUL_WORKER_PORT, value: '18641'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-llamacpp-gpu}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {containerName: server, divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {containerName: server, divisor: '1', resource: requests.memory}
            image: wakeful-runtime:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 18640, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              requests: {cpu: 100m, memory: 256Mi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
              runAsGroup: 65532
              runAsNonRoot: true
              runAsUser: 65532
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
            - {mountPath: /dev/shm, name: shm}
          - command: [bash, --norc, -c, "PATH=$$PATH:/app\nend() { [ -z \"$$server\" ] || kill -KILL -- \"-$$server\" \"-$$watcher\"; server=; } 2>/dev/null\ntrap 'end; exit 0' TERM INT\nserve() {\n  local\
                \ word order=(\"$$@\") variables=()\n  while IFS= read -r -d '' word <&3 || return; [ -n \"$$word\" ]; do\n    case $$word in\n      a*) order+=(\"$${word:1}\") ;;\n      v*) variables+=(\"\
                $${word:1}\") ;;\n    esac\n  done\n  set -m\n  (for word in \"$${variables[@]}\"; do export \"$$word\"; done; exec \"$${order[@]}\") \\\n    </dev/null >&3 2>&3 3>&- &\n  server=$$!\n \
                \ (read -r word <&3; kill -KILL -- \"-$$server\") &\n  watcher=$$!\n  set +m\n  wait \"$$server\"\n  word=$$?\n  end\n  (printf '\\0exit %d\\n' \"$$word\" >&3)\n} 2>/dev/null\nif [ -z \"\
                $$WAKEFUL_WORKER_PORT\" ]; then serve \"$$@\" 3<&0; exit; fi\necho \"The output of $$1 is in the log of the runtime's container.\"\nwhile :; do\n  { serve \"$$@\" 3<>\"/dev/tcp/127.0.0.1/$$WAKEFUL_WORKER_PORT\"\
                ; } 2>/dev/null\n  sleep 0.05\ndone\n", launcher, llama-server]
            env:
            - {name: WAKEFUL_WORKER_PORT, value: '18641'}
            - {name: HOME, value: /tmp}
            - {name: USER, value: wakeful}
            image: ghcr.io/ggml-org/llama.cpp:server-cuda-b9282
            imagePullPolicy: IfNotPresent
            lifecycle:
              preStop:
                httpGet: {path: /drained, port: 18640}
            name: server
            resources:
              limits: {nvidia.com/gpu: '1'}
              requests: {cpu: '1', memory: 2Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
              runAsNonRoot: true
              runAsUser: 2000
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: 18640}
              periodSeconds: 2
              terminationGracePeriodSeconds: 1
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /var/cache/wakeful, name: cache, readOnly: true, subPath: default}
            - {mountPath: /dev/shm, name: shm}
            - {mountPath: /tmp, name: server-tmp}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          tolerations:
          - {effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}
          volumes:
          - emptyDir: {}
            name: tmp
          - hostPath: {path: /var/lib/wakeful/models, type: Directory}
            name: cache
          - emptyDir: {medium: Memory, sizeLimit: 1Gi}
            name: shm
          - emptyDir: {}
            name: server-tmp
  Deployment look-ba730d16c5:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: look, wakeful.dev/revision: ba730d16c5}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: look, wakeful.dev/revision: ba730d16c5}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"HuggingFaceTB/SmolVLM-256M-Instruct"}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-look}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.memory}
            - {name: WAKEFUL_URL_ALLOW_LIST, value: pictures.media.svc.cluster.local}
            image: wakeful-runtime:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 8000, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              requests: {cpu: '1', memory: 2Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          volumes:
          - emptyDir: {}
            name: tmp
          - hostPath: {path: /var/lib/wakeful/models, type: Directory}
            name: cache
  Deployment outside-4429e17c96:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: outside, wakeful.dev/revision: 4429e17c96}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: outside, wakeful.dev/revision: 4429e17c96}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"big","engine":"external","external":{"url":"https://llm.example.com/v1"}}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-outside}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.memory}
            image: wakeful-control:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 8000, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              requests: {cpu: 50m, memory: 128Mi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          volumes:
          - emptyDir: {}
            name: tmp
  Deployment poet-1d75ca1221:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: poet, wakeful.dev/revision: 1d75ca1221}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: poet, wakeful.dev/revision: 1d75ca1221}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"models:/main.ml.poet@champion"}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-poet}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.memory}
            - name: OPENAI_API_KEY
              valueFrom:
                secretKeyRef: {key: api-key, name: openai}
            envFrom:
            - secretRef: {name: wakeful-mlflow, optional: true}
            - secretRef: {name: wakeful-s3, optional: true}
            image: wakeful-runtime:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 8000, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              requests: {cpu: '1', memory: 2Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          volumes:
          - emptyDir: {}
            name: tmp
          - hostPath: {path: /var/lib/wakeful/models, type: Directory}
            name: cache
  Deployment pyfunc-d4a6553878:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: pyfunc, wakeful.dev/revision: d4a6553878}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: pyfunc, wakeful.dev/revision: d4a6553878}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"models:/main.ml.classifier/1"}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_PORT, value: '18640'}
            - {name: WAKEFUL_SCORING_DIR, value: /var/run/wakeful}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-pyfunc}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.memory}
            envFrom:
            - secretRef: {name: wakeful-mlflow, optional: true}
            - secretRef: {name: wakeful-s3, optional: true}
            image: wakeful-control:0.1.0
            imagePullPolicy: IfNotPresent
            lifecycle:
              preStop:
                exec:
                  command: [sleep, '2']
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 18640, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              requests: {cpu: 50m, memory: 128Mi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
              runAsGroup: 65532
              runAsNonRoot: true
              runAsUser: 65532
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
            - {mountPath: /var/run/wakeful, name: scoring}
          - command: [python, -c, "\"\"\"What the image of a pyfunc model runs: MLflow's scoring server, on loopback.\n\nThis file's text is the container's command, so it imports nothing of Wakeful's,\
                \ and suits old\nPythons. It and the adapter leave notes for each other in a folder that they share.\n\"\"\"\n\nimport json\nimport os\nimport socket\nimport time\nfrom pathlib import Path\n\
                from typing import Any\n\nFOLDER_VARIABLE = \"WAKEFUL_SCORING_DIR\"\nORDER = \"order.json\"\n\"\"\"From the adapter: the model's folder, once it is whole.\"\"\"\nREPORT = \"report.json\"\
                \n\"\"\"To the adapter: the server's port, or why there is none.\"\"\"\n\n\ndef command() -> \"list[str]\":\n    return [\"python\", \"-c\", Path(__file__).read_text()]\n\n\ndef leave_note(path:\
                \ Path, note: \"dict[str, object]\") -> None:\n    \"\"\"The model's code can leave links here, so neither this nor `read_note` follows one.\"\"\"\n    draft = path.with_suffix(\".draft\"\
                )\n    draft.unlink(missing_ok=True)\n    with draft.open(\"x\") as file:\n        json.dump(note, file)\n    draft.replace(path)\n\n\ndef read_note(path: Path) -> \"dict[str, Any]\":\n\
                \    \"\"\"Empty if there is none.\"\"\"\n    try:\n        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), \"rb\") as file:\n            return dict(json.loads(file.read(2**20)))\n\
                \    except (OSError, ValueError, TypeError):\n        return {}\n\n\ndef _serve(notes: Path) -> None:\n    (notes / REPORT).unlink(missing_ok=True)\n    os.environ.setdefault(\"MLFLOW_DISABLE_TELEMETRY\"\
                , \"true\")\n    try:\n        from mlflow.pyfunc import load_model, scoring_server\n\n        while not (order := read_note(notes / ORDER)):\n            time.sleep(0.02)\n        app =\
                \ scoring_server.init(load_model(order[\"folder\"]))\n    except Exception as error:\n        leave_note(notes / REPORT, {\"error\": f\"{type(error).__name__}: {error}\"})\n        raise\n\
                \    listener = socket.create_server((\"127.0.0.1\", 0))\n    leave_note(notes / REPORT, {\"port\": listener.getsockname()[1]})\n    if hasattr(app, \"wsgi_app\"):  # MLflow 2 made a Flask\
                \ app.\n        from werkzeug.serving import make_server\n\n        make_server(\"127.0.0.1\", 0, app, fd=listener.fileno()).serve_forever()\n    else:\n        import uvicorn\n\n      \
                \  uvicorn.Server(uvicorn.Config(app, access_log=False)).run([listener])\n\n\nif __name__ == \"__main__\":\n    _serve(Path(os.environ[FOLDER_VARIABLE]))\n"]
            env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - {name: WAKEFUL_SCORING_DIR, value: /var/run/wakeful}
            image: acme/classifier:1
            lifecycle:
              preStop:
                httpGet: {path: /drained, port: 18640}
            name: model
            resources:
              requests: {cpu: '1', memory: 2Gi}
            securityContext: {allowPrivilegeEscalation: false}
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: 18640}
              periodSeconds: 2
              terminationGracePeriodSeconds: 1
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /var/cache/wakeful, name: cache, readOnly: true, subPath: default}
            - {mountPath: /var/run/wakeful, name: scoring}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          terminationGracePeriodSeconds: 315
          volumes:
          - emptyDir: {}
            name: tmp
          - hostPath: {path: /var/lib/wakeful/models, type: Directory}
            name: cache
          - emptyDir: {}
            name: scoring
  Deployment quick-larger-22dcc9505b:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: quick-larger, wakeful.dev/revision: 22dcc9505b}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: quick-larger, wakeful.dev/revision: 22dcc9505b}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"HuggingFaceTB/SmolLM2-360M-Instruct","quantize":"int8"}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-quick-larger}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.memory}
            image: wakeful-runtime:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 8000, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              requests: {cpu: '1', memory: 2Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          volumes:
          - emptyDir: {}
            name: tmp
          - hostPath: {path: /var/lib/wakeful/models, type: Directory}
            name: cache
  Deployment quick-small-d5d91317d2:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: quick-small, wakeful.dev/revision: d5d91317d2}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: quick-small, wakeful.dev/revision: d5d91317d2}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"HuggingFaceTB/SmolLM2-135M-Instruct"}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-quick-small}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.memory}
            image: wakeful-runtime:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 8000, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              requests: {cpu: '1', memory: 2Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          volumes:
          - emptyDir: {}
            name: tmp
          - hostPath: {path: /var/lib/wakeful/models, type: Directory}
            name: cache
  Deployment qwen-5fbd8a4ea9:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: qwen, wakeful.dev/revision: 5fbd8a4ea9}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: qwen, wakeful.dev/revision: 5fbd8a4ea9}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"Qwen/Qwen2.5-72B-Instruct","max_context":16384,"gpus":4}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-qwen}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.memory}
            image: wakeful-runtime-cuda:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 8000, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              limits: {nvidia.com/gpu: '4'}
              requests: {cpu: '4', memory: 32Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
            - {mountPath: /dev/shm, name: shm}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          tolerations:
          - {effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}
          volumes:
          - emptyDir: {}
            name: tmp
          - hostPath: {path: /var/lib/wakeful/models, type: Directory}
            name: cache
          - emptyDir: {medium: Memory, sizeLimit: 1Gi}
            name: shm
  Deployment rerank-25a80a0c90:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: rerank, wakeful.dev/revision: 25a80a0c90}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: rerank, wakeful.dev/revision: 25a80a0c90}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"cross-encoder/ms-marco-MiniLM-L6-v2"}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-rerank}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.memory}
            image: wakeful-runtime:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 8000, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              requests: {cpu: '1', memory: 2Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          volumes:
          - emptyDir: {}
            name: tmp
          - hostPath: {path: /var/lib/wakeful/models, type: Directory}
            name: cache
  Deployment speller-745f2b3740:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: speller, wakeful.dev/revision: 745f2b3740}
      template:
        metadata:
          annotations: {kubectl.kubernetes.io/default-container: handler}
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: speller, wakeful.dev/revision: 745f2b3740}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"engine":"handler"}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_PORT, value: '18640'}
            - {name: WAKEFUL_WORKER_PORT, value: '18641'}
            - {name: WAKEFUL_HANDLER_START_SECONDS, value: '3420'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            image: wakeful-control:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 18640, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 1
              httpGet: {path: /readyz, port: http}
              periodSeconds: 1
              timeoutSeconds: 5
            resources:
              requests: {cpu: 50m, memory: 128Mi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
              runAsGroup: 65532
              runAsNonRoot: true
              runAsUser: 65532
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
          - command: [python, -u, handler/handler.py]
            env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - {name: WAKEFUL_WORKER_PORT, value: '18641'}
            - {name: RUNPOD_WEBHOOK_GET_JOB, value: 'http://127.0.0.1:$(WAKEFUL_WORKER_PORT)/job-take/$ID?v=1'}
            - {name: RUNPOD_WEBHOOK_POST_OUTPUT, value: 'http://127.0.0.1:$(WAKEFUL_WORKER_PORT)/job-done/$RUNPOD_POD_ID/$ID?v=1'}
            - {name: RUNPOD_WEBHOOK_POST_STREAM, value: 'http://127.0.0.1:$(WAKEFUL_WORKER_PORT)/job-stream/$RUNPOD_POD_ID/$ID?v=1'}
            - {name: RUNPOD_WEBHOOK_PING, value: 'http://127.0.0.1:$(WAKEFUL_WORKER_PORT)/ping/$RUNPOD_POD_ID'}
            - {name: RUNPOD_PING_INTERVAL, value: '1000'}
            - {name: RUNPOD_SKIP_AUTO_SYSTEM_CHECKS, value: 'true'}
            - {name: RUNPOD_SKIP_GPU_CHECK, value: 'true'}
            - {name: RUNPOD_LOG_LEVEL, value: INFO}
            - {name: PYTHONUNBUFFERED, value: '1'}
            - {name: RUNPOD_ENDPOINT_ID, value: speller}
            - {name: RUNPOD_GPU_COUNT, value: '0'}
            - name: RUNPOD_POD_ID
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: RUNPOD_POD_HOSTNAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: RUNPOD_AI_API_KEY
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            image: wakeful-example-handler:0.1.0
            lifecycle:
              preStop:
                httpGet: {path: /drained, port: 18640}
            name: handler
            resources:
              requests: {cpu: '1', memory: 2Gi}
            securityContext: {allowPrivilegeEscalation: false}
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: 18640}
              periodSeconds: 2
              terminationGracePeriodSeconds: 1
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
  Deployment summarize-305afdb04c:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: summarize, wakeful.dev/revision: 305afdb04c}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: summarize, wakeful.dev/revision: 305afdb04c}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"HuggingFaceTB/SmolLM2-360M-Instruct","prompt":[{"role":"system","content":"You write one-sentence summaries."},{"role":"user","content":"Summarize
                this:\n\n{text}"}],"defaults":{"temperature":0.2,"max_tokens":100}}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-summarize}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.memory}
            image: wakeful-runtime:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 8000, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              requests: {cpu: '1', memory: 2Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          volumes:
          - emptyDir: {}
            name: tmp
          - hostPath: {path: /var/lib/wakeful/models, type: Directory}
            name: cache
  Deployment support-917351088b:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: support, wakeful.dev/revision: 917351088b}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: support, wakeful.dev/revision: 917351088b}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"Qwen/Qwen2.5-7B-Instruct","gpus":1}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-support}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.memory}
            image: wakeful-runtime-cuda:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 8000, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              limits: {nvidia.com/gpu: '1'}
              requests: {cpu: '1', memory: 2Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
            - {mountPath: /dev/shm, name: shm}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          tolerations:
          - {effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}
          volumes:
          - emptyDir: {}
            name: tmp
          - hostPath: {path: /var/lib/wakeful/models, type: Directory}
            name: cache
          - emptyDir: {medium: Memory, sizeLimit: 1Gi}
            name: shm
  Deployment tuned-7c556bfe41:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: tuned, wakeful.dev/revision: 7c556bfe41}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: tuned, wakeful.dev/revision: 7c556bfe41}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"s3://models/smollm2-tuned"}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-tuned}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.memory}
            envFrom:
            - secretRef: {name: wakeful-s3, optional: true}
            image: wakeful-runtime:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 8000, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              requests: {cpu: '1', memory: 2Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          volumes:
          - emptyDir: {}
            name: tmp
          - hostPath: {path: /var/lib/wakeful/models, type: Directory}
            name: cache
  Deployment vllm-cpu-28f080c37f:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: vllm-cpu, wakeful.dev/revision: 28f080c37f}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: vllm-cpu, wakeful.dev/revision: 28f080c37f}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"acme/small","engine":"vllm"}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_PORT, value: '18640'}
            - {name: WAKEFUL_WORKER_PORT, value: '18641'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-vllm-cpu}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {containerName: server, divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {containerName: server, divisor: '1', resource: requests.memory}
            image: wakeful-runtime:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 18640, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              requests: {cpu: 100m, memory: 256Mi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
              runAsGroup: 65532
              runAsNonRoot: true
              runAsUser: 65532
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
            - {mountPath: /dev/shm, name: shm}
          - command: [bash, --norc, -c, "PATH=$$PATH:/app\nend() { [ -z \"$$server\" ] || kill -KILL -- \"-$$server\" \"-$$watcher\"; server=; } 2>/dev/null\ntrap 'end; exit 0' TERM INT\nserve() {\n  local\
                \ word order=(\"$$@\") variables=()\n  while IFS= read -r -d '' word <&3 || return; [ -n \"$$word\" ]; do\n    case $$word in\n      a*) order+=(\"$${word:1}\") ;;\n      v*) variables+=(\"\
                $${word:1}\") ;;\n    esac\n  done\n  set -m\n  (for word in \"$${variables[@]}\"; do export \"$$word\"; done; exec \"$${order[@]}\") \\\n    </dev/null >&3 2>&3 3>&- &\n  server=$$!\n \
                \ (read -r word <&3; kill -KILL -- \"-$$server\") &\n  watcher=$$!\n  set +m\n  wait \"$$server\"\n  word=$$?\n  end\n  (printf '\\0exit %d\\n' \"$$word\" >&3)\n} 2>/dev/null\nif [ -z \"\
                $$WAKEFUL_WORKER_PORT\" ]; then serve \"$$@\" 3<&0; exit; fi\necho \"The output of $$1 is in the log of the runtime's container.\"\nwhile :; do\n  { serve \"$$@\" 3<>\"/dev/tcp/127.0.0.1/$$WAKEFUL_WORKER_PORT\"\
                ; } 2>/dev/null\n  sleep 0.05\ndone\n", launcher, vllm, serve]
            env:
            - {name: WAKEFUL_WORKER_PORT, value: '18641'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - {name: HOME, value: /tmp}
            - {name: USER, value: wakeful}
            image: docker.io/vllm/vllm-openai-cpu:v0.35.0
            imagePullPolicy: IfNotPresent
            lifecycle:
              preStop:
                httpGet: {path: /drained, port: 18640}
            name: server
            resources:
              requests: {cpu: '1', memory: 2Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
              runAsNonRoot: true
              runAsUser: 2000
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: 18640}
              periodSeconds: 2
              terminationGracePeriodSeconds: 1
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /var/cache/wakeful, name: cache, readOnly: true, subPath: default}
            - {mountPath: /dev/shm, name: shm}
            - {mountPath: /tmp, name: server-tmp}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          volumes:
          - emptyDir: {}
            name: tmp
          - hostPath: {path: /var/lib/wakeful/models, type: Directory}
            name: cache
          - emptyDir: {medium: Memory, sizeLimit: 1Gi}
            name: shm
          - emptyDir: {}
            name: server-tmp
  Deployment vllm-gpus-1c4c4d38f5:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: vllm-gpus, wakeful.dev/revision: 1c4c4d38f5}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: vllm-gpus, wakeful.dev/revision: 1c4c4d38f5}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"/mnt/claims/models/big","engine":"vllm","gpus":4}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_PORT, value: '18640'}
            - {name: WAKEFUL_WORKER_PORT, value: '18641'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-vllm-gpus}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {containerName: server, divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {containerName: server, divisor: '1', resource: requests.memory}
            image: wakeful-runtime:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 18640, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              requests: {cpu: 100m, memory: 256Mi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
              runAsGroup: 65532
              runAsNonRoot: true
              runAsUser: 65532
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
            - {mountPath: /dev/shm, name: shm}
            - {mountPath: /mnt/claims/models, name: volume-0, readOnly: true}
          - command: [bash, --norc, -c, "PATH=$$PATH:/app\nend() { [ -z \"$$server\" ] || kill -KILL -- \"-$$server\" \"-$$watcher\"; server=; } 2>/dev/null\ntrap 'end; exit 0' TERM INT\nserve() {\n  local\
                \ word order=(\"$$@\") variables=()\n  while IFS= read -r -d '' word <&3 || return; [ -n \"$$word\" ]; do\n    case $$word in\n      a*) order+=(\"$${word:1}\") ;;\n      v*) variables+=(\"\
                $${word:1}\") ;;\n    esac\n  done\n  set -m\n  (for word in \"$${variables[@]}\"; do export \"$$word\"; done; exec \"$${order[@]}\") \\\n    </dev/null >&3 2>&3 3>&- &\n  server=$$!\n \
                \ (read -r word <&3; kill -KILL -- \"-$$server\") &\n  watcher=$$!\n  set +m\n  wait \"$$server\"\n  word=$$?\n  end\n  (printf '\\0exit %d\\n' \"$$word\" >&3)\n} 2>/dev/null\nif [ -z \"\
                $$WAKEFUL_WORKER_PORT\" ]; then serve \"$$@\" 3<&0; exit; fi\necho \"The output of $$1 is in the log of the runtime's container.\"\nwhile :; do\n  { serve \"$$@\" 3<>\"/dev/tcp/127.0.0.1/$$WAKEFUL_WORKER_PORT\"\
                ; } 2>/dev/null\n  sleep 0.05\ndone\n", launcher, vllm, serve]
            env:
            - {name: WAKEFUL_WORKER_PORT, value: '18641'}
            - {name: HOME, value: /tmp}
            - {name: USER, value: wakeful}
            image: docker.io/vllm/vllm-openai:v0.35.0
            imagePullPolicy: IfNotPresent
            lifecycle:
              preStop:
                httpGet: {path: /drained, port: 18640}
            name: server
            resources:
              limits: {nvidia.com/gpu: '4'}
              requests: {cpu: '1', memory: 2Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
              runAsNonRoot: true
              runAsUser: 2000
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: 18640}
              periodSeconds: 2
              terminationGracePeriodSeconds: 1
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /var/cache/wakeful, name: cache, readOnly: true, subPath: default}
            - {mountPath: /dev/shm, name: shm}
            - {mountPath: /mnt/claims/models, name: volume-0, readOnly: true}
            - {mountPath: /tmp, name: server-tmp}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          tolerations:
          - {effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}
          volumes:
          - emptyDir: {}
            name: tmp
          - hostPath: {path: /var/lib/wakeful/models, type: Directory}
            name: cache
          - emptyDir: {medium: Memory, sizeLimit: 1Gi}
            name: shm
          - name: volume-0
            persistentVolumeClaim: {claimName: models}
          - emptyDir: {}
            name: server-tmp
  Deployment writer-3f0f535c90:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: writer, wakeful.dev/revision: 3f0f535c90}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: writer, wakeful.dev/revision: 3f0f535c90}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"HuggingFaceTB/SmolLM2-135M-Instruct"}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-writer}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.memory}
            image: wakeful-runtime:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 8000, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              requests: {cpu: '1', memory: 2Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          volumes:
          - emptyDir: {}
            name: tmp
          - hostPath: {path: /var/lib/wakeful/models, type: Directory}
            name: cache
  Deployment writer-next-359c5e37e5:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: writer-next, wakeful.dev/revision: 359c5e37e5}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: writer-next, wakeful.dev/revision: 359c5e37e5}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"HuggingFaceTB/SmolLM2-360M-Instruct","quantize":"int8"}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: WAKEFUL_PINS
              valueFrom:
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-writer-next}
            - name: WAKEFUL_CPU_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.cpu}
            - name: WAKEFUL_MEMORY_REQUEST
              valueFrom:
                resourceFieldRef: {divisor: '1', resource: requests.memory}
            image: wakeful-runtime:0.1.0
            imagePullPolicy: IfNotPresent
            livenessProbe:
              failureThreshold: 6
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            name: runtime
            ports:
            - {containerPort: 8000, name: http, protocol: TCP}
            readinessProbe:
              failureThreshold: 3
              httpGet: {path: /readyz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            resources:
              requests: {cpu: '1', memory: 2Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
            startupProbe:
              failureThreshold: 1800
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          volumes:
          - emptyDir: {}
            name: tmp
          - hostPath: {path: /var/lib/wakeful/models, type: Directory}
            name: cache
  Pod every-field-standby-:
    exactly:
      apiVersion: v1
      kind: Pod
      metadata:
        annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: 'true', example.com/note: kept, wakeful.dev/shape: '{"gpus":0,"requests":{"memory":"8Gi","cpu":"1"},"limits":{"memory":"8Gi"},"traits":{"OtherImage":{"the
            image wakeful-runtime:0.1.0":"a124885581"},"OwnVolumes":{"/tmp":"dda9b7194c","/var/cache/wakeful":"07c4d43cd8","/data":"73a83f2bbf","/etc/app":"dc9ec98a0f","/etc/keys":"e8b8b33931"},"OwnEnvironment":{"WAKEFUL_DRAIN_SECONDS":"9643f850aa","WAKEFUL_CACHE_DIR":"ec33c2ffd7","WAKEFUL_CACHE_MAX_BYTES":"81da0805e0","NVIDIA_VISIBLE_DEVICES":"f74a0cbf65","WAKEFUL_POD_UID":"a0e2f90a58","WAKEFUL_CPU_REQUEST":"4137cb494b","WAKEFUL_MEMORY_REQUEST":"7fe8017b0a"},"OtherScheduling":{"pod.nodeSelector.disk":"ea7caeee9d","pod.affinity":"9c882625d9","pod.topologySpreadConstraints":"e3f6f9a6b6","pod.priorityClassName":"c7e76cd724","pod.runtimeClassName":"4029c36651"},"OtherPodSettings":{"shareProcessNamespace":"018f378f3d","terminationGracePeriodSeconds":"dd85c36981","enableServiceLinks":"e9a80f0bb0","serviceAccountName":"f7515970df","securityContext":"eaee379c00","the
            container''s settings":"ca1cfc5f01"}}}'}
        generateName: every-field-standby-
        labels: {app.kubernetes.io/component: standby, app.kubernetes.io/managed-by: wakeful, team: search, wakeful.dev/pool: every-field, wakeful.dev/revision: c552506d0b}
        namespace: team
      spec:
        affinity:
          nodeAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms:
              - matchExpressions:
                - key: zone
                  operator: In
                  values: [a]
        automountServiceAccountToken: true
        containers:
        - command: [python, -m, wakeful_runtime]
          env:
          - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
          - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
          - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
          - {name: NVIDIA_VISIBLE_DEVICES, value: void}
          - name: WAKEFUL_POD_UID
            valueFrom:
              fieldRef: {fieldPath: metadata.uid}
          - name: WAKEFUL_CPU_REQUEST
            valueFrom:
              resourceFieldRef: {divisor: '1', resource: requests.cpu}
          - name: WAKEFUL_MEMORY_REQUEST
            valueFrom:
              resourceFieldRef: {divisor: '1', resource: requests.memory}
          - {name: WAKEFUL_OPERATOR_KEY, value: ''}
          - {name: WAKEFUL_STARTUP_SECONDS, value: '3600'}
          - {name: WAKEFUL_GPUS, value: '0'}
          - {name: WAKEFUL_PRELOAD, value: transformers}
          image: wakeful-runtime:0.1.0
          imagePullPolicy: IfNotPresent
          livenessProbe:
            failureThreshold: 6
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          name: runtime
          ports:
          - {containerPort: 8000, name: http, protocol: TCP}
          readinessProbe:
            failureThreshold: 3
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            limits: {memory: 8Gi}
            requests: {cpu: '1'}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            readOnlyRootFilesystem: true
          startupProbe:
            failureThreshold: 3600
            httpGet: {path: /warm, port: http}
            periodSeconds: 1
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
          - {mountPath: /tmp, name: tmp}
          - {mountPath: /var/cache/wakeful, name: cache, subPath: team}
          - {mountPath: /data, name: volume-0}
          - {mountPath: /etc/app, name: volume-1, readOnly: true}
          - {mountPath: /etc/keys, name: volume-2, readOnly: true}
        enableServiceLinks: false
        imagePullSecrets:
        - {name: pull}
        nodeSelector: {disk: ssd}
        priorityClassName: high
        runtimeClassName: gvisor
        securityContext:
          fsGroup: 65532
          fsGroupChangePolicy: OnRootMismatch
          runAsGroup: 65532
          runAsNonRoot: true
          runAsUser: 65532
          seccompProfile: {type: RuntimeDefault}
        serviceAccountName: reader
        shareProcessNamespace: true
        terminationGracePeriodSeconds: 315
        tolerations:
        - {effect: NoExecute, key: spot, operator: Exists, tolerationSeconds: 30}
        topologySpreadConstraints:
        - {maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule}
        volumes:
        - emptyDir: {}
          name: tmp
        - hostPath: {path: /var/lib/wakeful/models, type: Directory}
          name: cache
        - name: volume-0
          persistentVolumeClaim: {claimName: data}
        - configMap: {name: app}
          name: volume-1
        - name: volume-2
          secret: {secretName: keys}
  Pod warm-standby-:
    exactly:
      apiVersion: v1
      kind: Pod
      metadata:
        annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: 'true', wakeful.dev/shape: '{"gpus":0,"requests":{"cpu":"1","memory":"2Gi"},"limits":{},"traits":{"OtherImage":{"the image wakeful-runtime:0.1.0":"a124885581"},"OwnVolumes":{"/tmp":"dda9b7194c","/var/cache/wakeful":"f8e5ba2ec1"},"OwnEnvironment":{"WAKEFUL_DRAIN_SECONDS":"9643f850aa","WAKEFUL_CACHE_DIR":"ec33c2ffd7","WAKEFUL_CACHE_MAX_BYTES":"81da0805e0","NVIDIA_VISIBLE_DEVICES":"f74a0cbf65","WAKEFUL_POD_UID":"a0e2f90a58","WAKEFUL_CPU_REQUEST":"4137cb494b","WAKEFUL_MEMORY_REQUEST":"7fe8017b0a"},"OtherPodSettings":{"shareProcessNamespace":"018f378f3d","terminationGracePeriodSeconds":"dd85c36981","enableServiceLinks":"e9a80f0bb0","securityContext":"eaee379c00","the
            container''s settings":"ca1cfc5f01"}}}'}
        generateName: warm-standby-
        labels: {app.kubernetes.io/component: standby, app.kubernetes.io/managed-by: wakeful, wakeful.dev/pool: warm, wakeful.dev/revision: ef9c310378}
        namespace: default
      spec:
        automountServiceAccountToken: false
        containers:
        - command: [python, -m, wakeful_runtime]
          env:
          - {name: WAKEFUL_DRAIN_SECONDS, value: '300'}
          - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
          - {name: WAKEFUL_CACHE_MAX_BYTES, value: '107374182400'}
          - {name: NVIDIA_VISIBLE_DEVICES, value: void}
          - name: WAKEFUL_POD_UID
            valueFrom:
              fieldRef: {fieldPath: metadata.uid}
          - name: WAKEFUL_CPU_REQUEST
            valueFrom:
              resourceFieldRef: {divisor: '1', resource: requests.cpu}
          - name: WAKEFUL_MEMORY_REQUEST
            valueFrom:
              resourceFieldRef: {divisor: '1', resource: requests.memory}
          - {name: WAKEFUL_OPERATOR_KEY, value: ''}
          - {name: WAKEFUL_STARTUP_SECONDS, value: '3600'}
          - {name: WAKEFUL_GPUS, value: '0'}
          image: wakeful-runtime:0.1.0
          imagePullPolicy: IfNotPresent
          livenessProbe:
            failureThreshold: 6
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          name: runtime
          ports:
          - {containerPort: 8000, name: http, protocol: TCP}
          readinessProbe:
            failureThreshold: 3
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: '1', memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            readOnlyRootFilesystem: true
          startupProbe:
            failureThreshold: 3600
            httpGet: {path: /warm, port: http}
            periodSeconds: 1
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
          - {mountPath: /tmp, name: tmp}
          - {mountPath: /var/cache/wakeful, name: cache, subPath: default}
        enableServiceLinks: false
        securityContext:
          fsGroup: 65532
          fsGroupChangePolicy: OnRootMismatch
          runAsGroup: 65532
          runAsNonRoot: true
          runAsUser: 65532
          seccompProfile: {type: RuntimeDefault}
        shareProcessNamespace: true
        terminationGracePeriodSeconds: 315
        topologySpreadConstraints:
        - labelSelector:
            matchLabels: {wakeful.dev/pool: warm}
          maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
        volumes:
        - emptyDir: {}
          name: tmp
        - hostPath: {path: /var/lib/wakeful/models, type: Directory}
          name: cache
