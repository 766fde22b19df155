installation:
  engines:
    llamacpp: {gpuImage: 'ghcr.io/ggml-org/llama.cpp:server-cuda-b9282', image: 'ghcr.io/ggml-org/llama.cpp:server-b9282', restricted: true}
    vllm: {gpuImage: 'docker.io/vllm/vllm-openai:v0.35.0', image: 'docker.io/vllm/vllm-openai-cpu:v0.35.0', restricted: false}
  gatewayUrl: http://release-name-wakeful-gateway.default.svc
  gpu:
    platform: auto
    resourceName: nvidia.com/gpu.shared
    runtimeClassName: nvidia
    sharedMemory: 4Gi
    sharing: {minAwake: 30s, minIdle: 10s, scope: cluster}
    supplementalGroups: [44]
    tolerations:
    - {effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}
  hub: {caBundle: '-----BEGIN CERTIFICATE-----

      AAAA

      -----END CERTIFICATE-----

      ', endpoint: 'https://hub.example.com', noProxy: .example.com, proxy: 'http://proxy.example.com:3128'}
  images:
    control: registry.example.com/team/wakeful-control:pinned
    pullPolicy: Always
    pullSecrets:
    - {name: registry}
    runtime: registry.example.com/team/wakeful-runtime:pinned
    runtimeCuda: registry.example.com/team/wakeful-runtime-cuda:pinned
  mlflow: {registryUri: 'http://registry.example.com', secretName: wakeful-mlflow, trackingUri: 'http://mlflow.example.com'}
  modelCache: {claimName: models, hostPath: /var/lib/wakeful, maxSize: 20Gi, type: claim}
  runtime:
    defaultRequests: {cpu: 500m, memory: 1Gi}
    drainTimeout: 90s
    env:
    - {name: WAKEFUL_LOG_LEVEL, value: debug}
    startupTimeout: 10m
  s3: {endpoint: 'http://s3.example.com', region: eu-west-1, secretName: wakeful-s3}
  upgrade: {concurrency: 3, maxFailures: 0}
manifests: manifests/manifests.yaml
objects:
  ConfigMap wakeful-endpoint-builtin-cpu:
    exactly:
      apiVersion: v1
      data: {ca-bundle.crt: '-----BEGIN CERTIFICATE-----

          AAAA

          -----END CERTIFICATE-----

          ', pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: builtin-cpu}
        name: wakeful-endpoint-builtin-cpu
        namespace: default
  ConfigMap wakeful-endpoint-builtin-gpus:
    exactly:
      apiVersion: v1
      data: {ca-bundle.crt: '-----BEGIN CERTIFICATE-----

          AAAA

          -----END CERTIFICATE-----

          ', pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: builtin-gpus}
        name: wakeful-endpoint-builtin-gpus
        namespace: default
  ConfigMap wakeful-endpoint-every-field:
    exactly:
      apiVersion: v1
      data: {ca-bundle.crt: '-----BEGIN CERTIFICATE-----

          AAAA

          -----END CERTIFICATE-----

          ', pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: every-field}
        name: wakeful-endpoint-every-field
        namespace: team
  ConfigMap wakeful-endpoint-handler-gpu:
    exactly:
      apiVersion: v1
      data: {ca-bundle.crt: '-----BEGIN CERTIFICATE-----

          AAAA

          -----END CERTIFICATE-----

          ', pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: handler-gpu}
        name: wakeful-endpoint-handler-gpu
        namespace: default
  ConfigMap wakeful-endpoint-llamacpp-gpu:
    exactly:
      apiVersion: v1
      data: {ca-bundle.crt: '-----BEGIN CERTIFICATE-----

          AAAA

          -----END CERTIFICATE-----

          ', pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: llamacpp-gpu}
        name: wakeful-endpoint-llamacpp-gpu
        namespace: default
  ConfigMap wakeful-endpoint-outside:
    exactly:
      apiVersion: v1
      data: {ca-bundle.crt: '-----BEGIN CERTIFICATE-----

          AAAA

          -----END CERTIFICATE-----

          ', pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: outside}
        name: wakeful-endpoint-outside
        namespace: default
  ConfigMap wakeful-endpoint-pyfunc:
    exactly:
      apiVersion: v1
      data: {ca-bundle.crt: '-----BEGIN CERTIFICATE-----

          AAAA

          -----END CERTIFICATE-----

          ', pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: pyfunc}
        name: wakeful-endpoint-pyfunc
        namespace: default
  ConfigMap wakeful-endpoint-vllm-cpu:
    exactly:
      apiVersion: v1
      data: {ca-bundle.crt: '-----BEGIN CERTIFICATE-----

          AAAA

          -----END CERTIFICATE-----

          ', pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: vllm-cpu}
        name: wakeful-endpoint-vllm-cpu
        namespace: default
  ConfigMap wakeful-endpoint-vllm-gpus:
    exactly:
      apiVersion: v1
      data: {ca-bundle.crt: '-----BEGIN CERTIFICATE-----

          AAAA

          -----END CERTIFICATE-----

          ', pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: vllm-gpus}
        name: wakeful-endpoint-vllm-gpus
        namespace: default
  Deployment builtin-cpu-ddf8c2318d:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: builtin-cpu, wakeful.dev/revision: ddf8c2318d}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: builtin-cpu, wakeful.dev/revision: ddf8c2318d}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"acme/small","speculate":4,"defaults":{"temperature":1.0}}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '90'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '21474836480'}
            - {name: HF_ENDPOINT, value: 'https://hub.example.com'}
            - {name: HTTP_PROXY, value: 'http://proxy.example.com:3128'}
            - {name: HTTPS_PROXY, value: 'http://proxy.example.com:3128'}
            - {name: NO_PROXY, value: .example.com}
            - {name: SSL_CERT_FILE, value: /etc/wakeful/ca-bundle.crt}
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
            - {name: WAKEFUL_LOG_LEVEL, value: debug}
            image: registry.example.com/team/wakeful-runtime:pinned
            imagePullPolicy: Always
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
              requests: {cpu: 500m, memory: 1Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
            startupProbe:
              failureThreshold: 300
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: wakeful}
            - {mountPath: /etc/wakeful, name: volume-0, readOnly: true}
          enableServiceLinks: false
          imagePullSecrets:
          - {name: registry}
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 105
          volumes:
          - emptyDir: {}
            name: tmp
          - name: cache
            persistentVolumeClaim: {claimName: models}
          - configMap: {name: wakeful-endpoint-builtin-cpu}
            name: volume-0
  Deployment builtin-gpus-a72fcf3465:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: builtin-gpus, wakeful.dev/revision: a72fcf3465}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: builtin-gpus, wakeful.dev/revision: a72fcf3465}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"acme/big","gpus":2}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '90'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '21474836480'}
            - {name: HF_ENDPOINT, value: 'https://hub.example.com'}
            - {name: HTTP_PROXY, value: 'http://proxy.example.com:3128'}
            - {name: HTTPS_PROXY, value: 'http://proxy.example.com:3128'}
            - {name: NO_PROXY, value: .example.com}
            - {name: SSL_CERT_FILE, value: /etc/wakeful/ca-bundle.crt}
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
            - {name: WAKEFUL_LOG_LEVEL, value: debug}
            image: registry.example.com/team/wakeful-runtime-cuda:pinned
            imagePullPolicy: Always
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
              limits: {nvidia.com/gpu.shared: '2'}
              requests: {cpu: 500m, memory: 1Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
            startupProbe:
              failureThreshold: 300
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: wakeful}
            - {mountPath: /dev/shm, name: shm}
            - {mountPath: /etc/wakeful, name: volume-0, readOnly: true}
          enableServiceLinks: false
          imagePullSecrets:
          - {name: registry}
          runtimeClassName: nvidia
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
            supplementalGroups: [44]
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 105
          tolerations:
          - {effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}
          volumes:
          - emptyDir: {}
            name: tmp
          - name: cache
            persistentVolumeClaim: {claimName: models}
          - emptyDir: {medium: Memory, sizeLimit: 4Gi}
            name: shm
          - configMap: {name: wakeful-endpoint-builtin-gpus}
            name: volume-0
  Deployment every-field-c2d1993f1b:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: every-field, wakeful.dev/revision: c2d1993f1b}
      template:
        metadata:
          annotations: {example.com/note: kept}
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, team: search, wakeful.dev/endpoint: every-field, wakeful.dev/revision: c2d1993f1b}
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
            - {name: WAKEFUL_DRAIN_SECONDS, value: '90'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '21474836480'}
            - {name: HF_ENDPOINT, value: 'https://hub.example.com'}
            - {name: HTTP_PROXY, value: 'http://proxy.example.com:3128'}
            - {name: HTTPS_PROXY, value: 'http://proxy.example.com:3128'}
            - {name: NO_PROXY, value: .example.com}
            - {name: SSL_CERT_FILE, value: /etc/wakeful/ca-bundle.crt}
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
            - {name: WAKEFUL_LOG_LEVEL, value: debug}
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
            image: registry.example.com/team/wakeful-runtime:pinned
            imagePullPolicy: Always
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
              failureThreshold: 300
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache}
            - {mountPath: /mnt/claims/models, name: volume-0, readOnly: true}
            - {mountPath: /etc/wakeful, name: volume-1, readOnly: true}
            - {mountPath: /data, name: volume-2}
            - {mountPath: /etc/app, name: volume-3, readOnly: true}
            - {mountPath: /etc/keys, name: volume-4, readOnly: true}
          enableServiceLinks: false
          imagePullSecrets:
          - {name: pull}
          - {name: registry}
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
          terminationGracePeriodSeconds: 105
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
          - configMap: {name: wakeful-endpoint-every-field}
            name: volume-1
          - name: volume-2
            persistentVolumeClaim: {claimName: data}
          - configMap: {name: app}
            name: volume-3
          - name: volume-4
            secret: {secretName: keys}
  Deployment handler-gpu-01c900c43e:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: handler-gpu, wakeful.dev/revision: 01c900c43e}
      template:
        metadata:
          annotations: {kubectl.kubernetes.io/default-container: handler}
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: handler-gpu, wakeful.dev/revision: 01c900c43e}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"engine":"handler","gpus":1}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '90'}
            - {name: WAKEFUL_PORT, value: '18640'}
            - {name: WAKEFUL_WORKER_PORT, value: '18641'}
            - {name: WAKEFUL_HANDLER_START_SECONDS, value: '570'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: WAKEFUL_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - {name: WAKEFUL_LOG_LEVEL, value: debug}
            image: registry.example.com/team/wakeful-control:pinned
            imagePullPolicy: Always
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
              failureThreshold: 300
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
          - env:
            - {name: HF_ENDPOINT, value: 'https://hub.example.com'}
            - {name: HTTP_PROXY, value: 'http://proxy.example.com:3128'}
            - {name: HTTPS_PROXY, value: 'http://proxy.example.com:3128'}
            - {name: NO_PROXY, value: '.example.com,127.0.0.1'}
            - {name: SSL_CERT_FILE, value: /etc/wakeful/ca-bundle.crt}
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
              limits: {nvidia.com/gpu.shared: '1'}
              requests: {cpu: 500m, memory: 1Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              runAsNonRoot: true
              runAsUser: 1000
            startupProbe:
              failureThreshold: 300
              httpGet: {path: /readyz, port: 18640}
              periodSeconds: 2
              terminationGracePeriodSeconds: 1
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /dev/shm, name: shm}
            - {mountPath: /etc/wakeful, name: volume-0, readOnly: true}
          enableServiceLinks: false
          imagePullSecrets:
          - {name: registry}
          runtimeClassName: nvidia
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
            supplementalGroups: [44]
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 105
          tolerations:
          - {effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}
          volumes:
          - emptyDir: {medium: Memory, sizeLimit: 4Gi}
            name: shm
          - configMap: {name: wakeful-endpoint-handler-gpu}
            name: volume-0
  Deployment llamacpp-gpu-0167c10650:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: llamacpp-gpu, wakeful.dev/revision: 0167c10650}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: llamacpp-gpu, wakeful.dev/revision: 0167c10650}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"acme/big-GGUF:Q4_K_M","engine":"llamacpp","engine_args":["--flash-attn","on"],"gpus":1}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '90'}
            - {name: WAKEFUL_PORT, value: '18640'}
            - {name: WAKEFUL_WORKER_PORT, value: '18641'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '21474836480'}
            - {name: HF_ENDPOINT, value: 'https://hub.example.com'}
            - {name: HTTP_PROXY, value: 'http://proxy.example.com:3128'}
            - {name: HTTPS_PROXY, value: 'http://proxy.example.com:3128'}
            - {name: NO_PROXY, value: .example.com}
            - {name: SSL_CERT_FILE, value: /etc/wakeful/ca-bundle.crt}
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
            - {name: WAKEFUL_LOG_LEVEL, value: debug}
            image: registry.example.com/team/wakeful-runtime:pinned
            imagePullPolicy: Always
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
              failureThreshold: 300
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: wakeful}
            - {mountPath: /dev/shm, name: shm}
            - {mountPath: /etc/wakeful, name: volume-0, readOnly: true}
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
            imagePullPolicy: Always
            lifecycle:
              preStop:
                httpGet: {path: /drained, port: 18640}
            name: server
            resources:
              limits: {nvidia.com/gpu.shared: '1'}
              requests: {cpu: 500m, memory: 1Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
              readOnlyRootFilesystem: true
              runAsNonRoot: true
              runAsUser: 2000
            startupProbe:
              failureThreshold: 300
              httpGet: {path: /readyz, port: 18640}
              periodSeconds: 2
              terminationGracePeriodSeconds: 1
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /var/cache/wakeful, name: cache, readOnly: true, subPath: wakeful}
            - {mountPath: /dev/shm, name: shm}
            - {mountPath: /etc/wakeful, name: volume-0, readOnly: true}
            - {mountPath: /tmp, name: server-tmp}
          enableServiceLinks: false
          imagePullSecrets:
          - {name: registry}
          runtimeClassName: nvidia
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
            supplementalGroups: [44]
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 105
          tolerations:
          - {effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}
          volumes:
          - emptyDir: {}
            name: tmp
          - name: cache
            persistentVolumeClaim: {claimName: models}
          - emptyDir: {medium: Memory, sizeLimit: 4Gi}
            name: shm
          - configMap: {name: wakeful-endpoint-llamacpp-gpu}
            name: volume-0
          - emptyDir: {}
            name: server-tmp
  Deployment outside-311393354e:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: outside, wakeful.dev/revision: 311393354e}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: outside, wakeful.dev/revision: 311393354e}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"big","engine":"external","external":{"url":"https://llm.example.com/v1"}}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '90'}
            - {name: HF_ENDPOINT, value: 'https://hub.example.com'}
            - {name: HTTP_PROXY, value: 'http://proxy.example.com:3128'}
            - {name: HTTPS_PROXY, value: 'http://proxy.example.com:3128'}
            - {name: NO_PROXY, value: .example.com}
            - {name: SSL_CERT_FILE, value: /etc/wakeful/ca-bundle.crt}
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
            - {name: WAKEFUL_LOG_LEVEL, value: debug}
            image: registry.example.com/team/wakeful-control:pinned
            imagePullPolicy: Always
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
              failureThreshold: 300
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /etc/wakeful, name: volume-0, readOnly: true}
          enableServiceLinks: false
          imagePullSecrets:
          - {name: registry}
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 105
          volumes:
          - emptyDir: {}
            name: tmp
          - configMap: {name: wakeful-endpoint-outside}
            name: volume-0
  Deployment pyfunc-7ae8ae5225:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: pyfunc, wakeful.dev/revision: 7ae8ae5225}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: pyfunc, wakeful.dev/revision: 7ae8ae5225}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"models:/main.ml.classifier/1"}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '90'}
            - {name: WAKEFUL_PORT, value: '18640'}
            - {name: WAKEFUL_SCORING_DIR, value: /var/run/wakeful}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '21474836480'}
            - {name: HF_ENDPOINT, value: 'https://hub.example.com'}
            - {name: HTTP_PROXY, value: 'http://proxy.example.com:3128'}
            - {name: HTTPS_PROXY, value: 'http://proxy.example.com:3128'}
            - {name: NO_PROXY, value: .example.com}
            - {name: SSL_CERT_FILE, value: /etc/wakeful/ca-bundle.crt}
            - {name: MLFLOW_TRACKING_URI, value: 'http://mlflow.example.com'}
            - {name: MLFLOW_REGISTRY_URI, value: 'http://registry.example.com'}
            - {name: AWS_ENDPOINT_URL, value: 'http://s3.example.com'}
            - {name: AWS_DEFAULT_REGION, value: eu-west-1}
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
            - {name: WAKEFUL_LOG_LEVEL, value: debug}
            envFrom:
            - secretRef: {name: wakeful-mlflow, optional: true}
            - secretRef: {name: wakeful-s3, optional: true}
            image: registry.example.com/team/wakeful-control:pinned
            imagePullPolicy: Always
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
              failureThreshold: 300
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: wakeful}
            - {mountPath: /var/run/wakeful, name: scoring}
            - {mountPath: /etc/wakeful, name: volume-0, readOnly: true}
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
            - {name: HF_ENDPOINT, value: 'https://hub.example.com'}
            - {name: HTTP_PROXY, value: 'http://proxy.example.com:3128'}
            - {name: HTTPS_PROXY, value: 'http://proxy.example.com:3128'}
            - {name: NO_PROXY, value: .example.com}
            - {name: SSL_CERT_FILE, value: /etc/wakeful/ca-bundle.crt}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - {name: WAKEFUL_SCORING_DIR, value: /var/run/wakeful}
            image: acme/classifier:1
            lifecycle:
              preStop:
                httpGet: {path: /drained, port: 18640}
            name: model
            resources:
              requests: {cpu: 500m, memory: 1Gi}
            securityContext: {allowPrivilegeEscalation: false}
            startupProbe:
              failureThreshold: 300
              httpGet: {path: /readyz, port: 18640}
              periodSeconds: 2
              terminationGracePeriodSeconds: 1
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /var/cache/wakeful, name: cache, readOnly: true, subPath: wakeful}
            - {mountPath: /var/run/wakeful, name: scoring}
            - {mountPath: /etc/wakeful, name: volume-0, readOnly: true}
          enableServiceLinks: false
          imagePullSecrets:
          - {name: registry}
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          terminationGracePeriodSeconds: 105
          volumes:
          - emptyDir: {}
            name: tmp
          - name: cache
            persistentVolumeClaim: {claimName: models}
          - emptyDir: {}
            name: scoring
          - configMap: {name: wakeful-endpoint-pyfunc}
            name: volume-0
  Deployment vllm-cpu-89af33c4d7:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: vllm-cpu, wakeful.dev/revision: 89af33c4d7}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: vllm-cpu, wakeful.dev/revision: 89af33c4d7}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"acme/small","engine":"vllm"}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '90'}
            - {name: WAKEFUL_PORT, value: '18640'}
            - {name: WAKEFUL_WORKER_PORT, value: '18641'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '21474836480'}
            - {name: HF_ENDPOINT, value: 'https://hub.example.com'}
            - {name: HTTP_PROXY, value: 'http://proxy.example.com:3128'}
            - {name: HTTPS_PROXY, value: 'http://proxy.example.com:3128'}
            - {name: NO_PROXY, value: .example.com}
            - {name: SSL_CERT_FILE, value: /etc/wakeful/ca-bundle.crt}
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
            - {name: WAKEFUL_LOG_LEVEL, value: debug}
            image: registry.example.com/team/wakeful-runtime:pinned
            imagePullPolicy: Always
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
              failureThreshold: 300
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: wakeful}
            - {mountPath: /dev/shm, name: shm}
            - {mountPath: /etc/wakeful, name: volume-0, readOnly: true}
          - command: [bash, --norc, -c, "PATH=$$PATH:/app\nend() { [ -z \"$$server\" ] || kill -KILL -- \"-$$server\" \"-$$watcher\"; server=; } 2>/dev/null\ntrap 'end; exit 0' TERM INT\nserve() {\n  local\
                \ word order=(\"$$@\") variables=()\n  while IFS= read -r -d '' word <&3 || return; [ -n \"$$word\" ]; do\n    case $$word in\n      a*) order+=(\"$${word:1}\") ;;\n      v*) variables+=(\"\
                $${word:1}\") ;;\n    esac\n  done\n  set -m\n  (for word in \"$${variables[@]}\"; do export \"$$word\"; done; exec \"$${order[@]}\") \\\n    </dev/null >&3 2>&3 3>&- &\n  server=$$!\n \
                \ (read -r word <&3; kill -KILL -- \"-$$server\") &\n  watcher=$$!\n  set +m\n  wait \"$$server\"\n  word=$$?\n  end\n  (printf '\\0exit %d\\n' \"$$word\" >&3)\n} 2>/dev/null\nif [ -z \"\
                $$WAKEFUL_WORKER_PORT\" ]; then serve \"$$@\" 3<&0; exit; fi\necho \"The output of $$1 is in the log of the runtime's container.\"\nwhile :; do\n  { serve \"$$@\" 3<>\"/dev/tcp/127.0.0.1/$$WAKEFUL_WORKER_PORT\"\
                ; } 2>/dev/null\n  sleep 0.05\ndone\n", launcher, vllm, serve]
            env:
            - {name: WAKEFUL_WORKER_PORT, value: '18641'}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            image: docker.io/vllm/vllm-openai-cpu:v0.35.0
            imagePullPolicy: Always
            lifecycle:
              preStop:
                httpGet: {path: /drained, port: 18640}
            name: server
            resources:
              requests: {cpu: 500m, memory: 1Gi}
            securityContext: {allowPrivilegeEscalation: false}
            startupProbe:
              failureThreshold: 300
              httpGet: {path: /readyz, port: 18640}
              periodSeconds: 2
              terminationGracePeriodSeconds: 1
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /var/cache/wakeful, name: cache, readOnly: true, subPath: wakeful}
            - {mountPath: /dev/shm, name: shm}
            - {mountPath: /etc/wakeful, name: volume-0, readOnly: true}
            - {mountPath: /tmp, name: server-tmp}
          enableServiceLinks: false
          imagePullSecrets:
          - {name: registry}
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          terminationGracePeriodSeconds: 105
          volumes:
          - emptyDir: {}
            name: tmp
          - name: cache
            persistentVolumeClaim: {claimName: models}
          - emptyDir: {medium: Memory, sizeLimit: 4Gi}
            name: shm
          - configMap: {name: wakeful-endpoint-vllm-cpu}
            name: volume-0
          - emptyDir: {}
            name: server-tmp
  Deployment vllm-gpus-77bbc55d3d:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: vllm-gpus, wakeful.dev/revision: 77bbc55d3d}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: vllm-gpus, wakeful.dev/revision: 77bbc55d3d}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"/mnt/claims/models/big","engine":"vllm","gpus":4}'}
            - {name: WAKEFUL_DRAIN_SECONDS, value: '90'}
            - {name: WAKEFUL_PORT, value: '18640'}
            - {name: WAKEFUL_WORKER_PORT, value: '18641'}
            - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
            - {name: WAKEFUL_CACHE_MAX_BYTES, value: '21474836480'}
            - {name: HF_ENDPOINT, value: 'https://hub.example.com'}
            - {name: HTTP_PROXY, value: 'http://proxy.example.com:3128'}
            - {name: HTTPS_PROXY, value: 'http://proxy.example.com:3128'}
            - {name: NO_PROXY, value: .example.com}
            - {name: SSL_CERT_FILE, value: /etc/wakeful/ca-bundle.crt}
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
            - {name: WAKEFUL_LOG_LEVEL, value: debug}
            image: registry.example.com/team/wakeful-runtime:pinned
            imagePullPolicy: Always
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
              failureThreshold: 300
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /tmp, name: tmp}
            - {mountPath: /var/cache/wakeful, name: cache, subPath: wakeful}
            - {mountPath: /dev/shm, name: shm}
            - {mountPath: /mnt/claims/models, name: cache, readOnly: true}
            - {mountPath: /etc/wakeful, name: volume-1, readOnly: true}
          - command: [bash, --norc, -c, "PATH=$$PATH:/app\nend() { [ -z \"$$server\" ] || kill -KILL -- \"-$$server\" \"-$$watcher\"; server=; } 2>/dev/null\ntrap 'end; exit 0' TERM INT\nserve() {\n  local\
                \ word order=(\"$$@\") variables=()\n  while IFS= read -r -d '' word <&3 || return; [ -n \"$$word\" ]; do\n    case $$word in\n      a*) order+=(\"$${word:1}\") ;;\n      v*) variables+=(\"\
                $${word:1}\") ;;\n    esac\n  done\n  set -m\n  (for word in \"$${variables[@]}\"; do export \"$$word\"; done; exec \"$${order[@]}\") \\\n    </dev/null >&3 2>&3 3>&- &\n  server=$$!\n \
                \ (read -r word <&3; kill -KILL -- \"-$$server\") &\n  watcher=$$!\n  set +m\n  wait \"$$server\"\n  word=$$?\n  end\n  (printf '\\0exit %d\\n' \"$$word\" >&3)\n} 2>/dev/null\nif [ -z \"\
                $$WAKEFUL_WORKER_PORT\" ]; then serve \"$$@\" 3<&0; exit; fi\necho \"The output of $$1 is in the log of the runtime's container.\"\nwhile :; do\n  { serve \"$$@\" 3<>\"/dev/tcp/127.0.0.1/$$WAKEFUL_WORKER_PORT\"\
                ; } 2>/dev/null\n  sleep 0.05\ndone\n", launcher, vllm, serve]
            env:
            - {name: WAKEFUL_WORKER_PORT, value: '18641'}
            image: docker.io/vllm/vllm-openai:v0.35.0
            imagePullPolicy: Always
            lifecycle:
              preStop:
                httpGet: {path: /drained, port: 18640}
            name: server
            resources:
              limits: {nvidia.com/gpu.shared: '4'}
              requests: {cpu: 500m, memory: 1Gi}
            securityContext: {allowPrivilegeEscalation: false}
            startupProbe:
              failureThreshold: 300
              httpGet: {path: /readyz, port: 18640}
              periodSeconds: 2
              terminationGracePeriodSeconds: 1
              timeoutSeconds: 5
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - {mountPath: /var/cache/wakeful, name: cache, readOnly: true, subPath: wakeful}
            - {mountPath: /dev/shm, name: shm}
            - {mountPath: /mnt/claims/models, name: cache, readOnly: true}
            - {mountPath: /etc/wakeful, name: volume-1, readOnly: true}
            - {mountPath: /tmp, name: server-tmp}
          enableServiceLinks: false
          imagePullSecrets:
          - {name: registry}
          runtimeClassName: nvidia
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
            supplementalGroups: [44]
          terminationGracePeriodSeconds: 105
          tolerations:
          - {effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}
          volumes:
          - emptyDir: {}
            name: tmp
          - name: cache
            persistentVolumeClaim: {claimName: models}
          - emptyDir: {medium: Memory, sizeLimit: 4Gi}
            name: shm
          - configMap: {name: wakeful-endpoint-vllm-gpus}
            name: volume-1
          - emptyDir: {}
            name: server-tmp
  Pod every-field-standby-:
    exactly:
      apiVersion: v1
      kind: Pod
      metadata:
        annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: 'true', example.com/note: kept, wakeful.dev/shape: '{"gpus":0,"requests":{"memory":"8Gi","cpu":"500m"},"limits":{"memory":"8Gi"},"traits":{"OtherImage":{"the
            image registry.example.com/team/wakeful-runtime:pinned":"4d37b93e6f"},"OwnVolumes":{"/tmp":"dda9b7194c","/var/cache/wakeful":"47d749a3f9","/etc/wakeful":"b82dc7a594","/data":"73a83f2bbf","/etc/app":"dc9ec98a0f","/etc/keys":"e8b8b33931"},"OwnEnvironment":{"WAKEFUL_DRAIN_SECONDS":"20bc2be5eb","WAKEFUL_CACHE_DIR":"ec33c2ffd7","WAKEFUL_CACHE_MAX_BYTES":"85f4295ab7","HF_ENDPOINT":"8400ccb181","HTTP_PROXY":"8d33c82eaf","HTTPS_PROXY":"f664cb1b0e","NO_PROXY":"99f2a9059b","SSL_CERT_FILE":"217a854493","NVIDIA_VISIBLE_DEVICES":"f74a0cbf65","WAKEFUL_POD_UID":"a0e2f90a58","WAKEFUL_CPU_REQUEST":"4137cb494b","WAKEFUL_MEMORY_REQUEST":"7fe8017b0a","WAKEFUL_LOG_LEVEL":"e21502d6b4"},"OtherScheduling":{"pod.nodeSelector.disk":"ea7caeee9d","pod.affinity":"9c882625d9","pod.topologySpreadConstraints":"e3f6f9a6b6","pod.priorityClassName":"c7e76cd724","pod.runtimeClassName":"4029c36651"},"OtherPodSettings":{"shareProcessNamespace":"018f378f3d","terminationGracePeriodSeconds":"cb7093f279","enableServiceLinks":"e9a80f0bb0","serviceAccountName":"f7515970df","securityContext":"eaee379c00","the
            container''s settings":"04096886a8"}}}'}
        generateName: every-field-standby-
        labels: {app.kubernetes.io/component: standby, app.kubernetes.io/managed-by: wakeful, team: search, wakeful.dev/pool: every-field, wakeful.dev/revision: 52a9a68b3c}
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
          - {name: WAKEFUL_DRAIN_SECONDS, value: '90'}
          - {name: WAKEFUL_CACHE_DIR, value: /var/cache/wakeful}
          - {name: WAKEFUL_CACHE_MAX_BYTES, value: '21474836480'}
          - {name: HF_ENDPOINT, value: 'https://hub.example.com'}
          - {name: HTTP_PROXY, value: 'http://proxy.example.com:3128'}
          - {name: HTTPS_PROXY, value: 'http://proxy.example.com:3128'}
          - {name: NO_PROXY, value: .example.com}
          - {name: SSL_CERT_FILE, value: /etc/wakeful/ca-bundle.crt}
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
          - {name: WAKEFUL_LOG_LEVEL, value: debug}
          - {name: WAKEFUL_OPERATOR_KEY, value: ''}
          - {name: WAKEFUL_STARTUP_SECONDS, value: '600'}
          - {name: WAKEFUL_GPUS, value: '0'}
          - {name: WAKEFUL_PRELOAD, value: transformers}
          image: registry.example.com/team/wakeful-runtime:pinned
          imagePullPolicy: Always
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
            requests: {cpu: 500m}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            readOnlyRootFilesystem: true
          startupProbe:
            failureThreshold: 600
            httpGet: {path: /warm, port: http}
            periodSeconds: 1
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
          - {mountPath: /tmp, name: tmp}
          - {mountPath: /var/cache/wakeful, name: cache, subPath: wakeful}
          - {mountPath: /etc/wakeful, name: volume-0, readOnly: true}
          - {mountPath: /data, name: volume-1}
          - {mountPath: /etc/app, name: volume-2, readOnly: true}
          - {mountPath: /etc/keys, name: volume-3, readOnly: true}
        enableServiceLinks: false
        imagePullSecrets:
        - {name: pull}
        - {name: registry}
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
        terminationGracePeriodSeconds: 105
        tolerations:
        - {effect: NoExecute, key: spot, operator: Exists, tolerationSeconds: 30}
        topologySpreadConstraints:
        - {maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule}
        volumes:
        - emptyDir: {}
          name: tmp
        - name: cache
          persistentVolumeClaim: {claimName: models}
        - configMap: {name: wakeful-pool-every-field}
          name: volume-0
        - name: volume-1
          persistentVolumeClaim: {claimName: data}
        - configMap: {name: app}
          name: volume-2
        - name: volume-3
          secret: {secretName: keys}
