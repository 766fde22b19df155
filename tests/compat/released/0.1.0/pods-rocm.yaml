installation:
  engines:
    llamacpp: {gpuImage: 'ghcr.io/ggml-org/llama.cpp:server-rocm-b9282', image: 'ghcr.io/ggml-org/llama.cpp:server-b9282', restricted: true}
    vllm: {gpuImage: 'docker.io/vllm/vllm-openai-rocm:v0.35.0', image: 'docker.io/vllm/vllm-openai-cpu:v0.35.0', restricted: true}
  gatewayUrl: http://release-name-wakeful-gateway.default.svc
  gpu:
    platform: auto
    resourceName: amd.com/gpu
    runtimeClassName: ''
    sharedMemory: 1Gi
    sharing: {minAwake: 30s, minIdle: 10s, scope: cluster}
    supplementalGroups: [44, 992]
    tolerations:
    - {effect: NoSchedule, key: amd.com/gpu, operator: Exists}
  hub: {caBundle: '', endpoint: '', noProxy: '', proxy: ''}
  images:
    control: wakeful-control:0.1.0
    pullPolicy: IfNotPresent
    pullSecrets: []
    runtime: wakeful-runtime:0.1.0
    runtimeCuda: wakeful-runtime-cuda:0.1.0
  mlflow: {registryUri: '', secretName: wakeful-mlflow, trackingUri: ''}
  modelCache: {claimName: '', hostPath: /var/lib/wakeful, maxSize: 100Gi, type: none}
  runtime:
    defaultRequests: {cpu: '1', memory: 2Gi}
    drainTimeout: 5m
    env: []
    startupTimeout: 1h
  s3: {endpoint: '', region: '', secretName: wakeful-s3}
  upgrade: {concurrency: 3, maxFailures: 0}
manifests: manifests/manifests.yaml
objects:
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
  ConfigMap wakeful-endpoint-every-field:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: every-field}
        name: wakeful-endpoint-every-field
        namespace: team
  ConfigMap wakeful-endpoint-handler-gpu:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: handler-gpu}
        name: wakeful-endpoint-handler-gpu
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
  ConfigMap wakeful-endpoint-outside:
    exactly:
      apiVersion: v1
      data: {pins.json: '{}'}
      kind: ConfigMap
      metadata:
        labels: {app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: outside}
        name: wakeful-endpoint-outside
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
  Deployment builtin-cpu-bd76a810e5:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: builtin-cpu, wakeful.dev/revision: bd76a810e5}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: builtin-cpu, wakeful.dev/revision: bd76a810e5}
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
            - {mountPath: /var/cache/wakeful, name: cache}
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
          - emptyDir: {}
            name: cache
  Deployment builtin-gpus-41c2d601b2:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: builtin-gpus, wakeful.dev/revision: 41c2d601b2}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: builtin-gpus, wakeful.dev/revision: 41c2d601b2}
        spec:
          automountServiceAccountToken: false
          containers:
          - command: [python, -m, wakeful_runtime]
            env:
            - {name: WAKEFUL_SETTINGS, value: '{"model":"acme/big","engine":"vllm","gpus":2}'}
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
                configMapKeyRef: {key: pins.json, name: wakeful-endpoint-builtin-gpus}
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
            - {mountPath: /var/cache/wakeful, name: cache}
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
            image: docker.io/vllm/vllm-openai-rocm:v0.35.0
            imagePullPolicy: IfNotPresent
            lifecycle:
              preStop:
                httpGet: {path: /drained, port: 18640}
            name: server
            resources:
              limits: {amd.com/gpu: '2'}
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
            - {mountPath: /var/cache/wakeful, name: cache, readOnly: true}
            - {mountPath: /dev/shm, name: shm}
            - {mountPath: /tmp, name: server-tmp}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
            supplementalGroups: [44, 992]
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          tolerations:
          - {effect: NoSchedule, key: amd.com/gpu, operator: Exists}
          volumes:
          - emptyDir: {}
            name: tmp
          - emptyDir: {}
            name: cache
          - emptyDir: {medium: Memory, sizeLimit: 1Gi}
            name: shm
          - emptyDir: {}
            name: server-tmp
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
  Deployment handler-gpu-46f71c58a0:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: handler-gpu, wakeful.dev/revision: 46f71c58a0}
      template:
        metadata:
          annotations: {kubectl.kubernetes.io/default-container: handler}
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: handler-gpu, wakeful.dev/revision: 46f71c58a0}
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
              limits: {amd.com/gpu: '1'}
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
            supplementalGroups: [44, 992]
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          tolerations:
          - {effect: NoSchedule, key: amd.com/gpu, operator: Exists}
          volumes:
          - emptyDir: {medium: Memory, sizeLimit: 1Gi}
            name: shm
  Deployment llamacpp-gpu-3f47d0f6f5:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: llamacpp-gpu, wakeful.dev/revision: 3f47d0f6f5}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: llamacpp-gpu, wakeful.dev/revision: 3f47d0f6f5}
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
            - {mountPath: /var/cache/wakeful, name: cache}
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
            image: ghcr.io/ggml-org/llama.cpp:server-rocm-b9282
            imagePullPolicy: IfNotPresent
            lifecycle:
              preStop:
                httpGet: {path: /drained, port: 18640}
            name: server
            resources:
              limits: {amd.com/gpu: '1'}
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
            - {mountPath: /var/cache/wakeful, name: cache, readOnly: true}
            - {mountPath: /dev/shm, name: shm}
            - {mountPath: /tmp, name: server-tmp}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
            supplementalGroups: [44, 992]
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          tolerations:
          - {effect: NoSchedule, key: amd.com/gpu, operator: Exists}
          volumes:
          - emptyDir: {}
            name: tmp
          - emptyDir: {}
            name: cache
          - emptyDir: {medium: Memory, sizeLimit: 1Gi}
            name: shm
          - emptyDir: {}
            name: server-tmp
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
  Deployment pyfunc-b6cf1a69e3:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: pyfunc, wakeful.dev/revision: b6cf1a69e3}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: pyfunc, wakeful.dev/revision: b6cf1a69e3}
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
            - {mountPath: /var/cache/wakeful, name: cache}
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
            - {mountPath: /var/cache/wakeful, name: cache, readOnly: true}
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
          - emptyDir: {}
            name: cache
          - emptyDir: {}
            name: scoring
  Deployment vllm-cpu-7202467b39:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: vllm-cpu, wakeful.dev/revision: 7202467b39}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: vllm-cpu, wakeful.dev/revision: 7202467b39}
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
            - {mountPath: /var/cache/wakeful, name: cache}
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
            - {mountPath: /var/cache/wakeful, name: cache, readOnly: true}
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
          - emptyDir: {}
            name: cache
          - emptyDir: {medium: Memory, sizeLimit: 1Gi}
            name: shm
          - emptyDir: {}
            name: server-tmp
  Deployment vllm-gpus-35eddcad52:
    exactly:
      selector:
        matchLabels: {app.kubernetes.io/component: replica, wakeful.dev/endpoint: vllm-gpus, wakeful.dev/revision: 35eddcad52}
      template:
        metadata:
          labels: {app.kubernetes.io/component: replica, app.kubernetes.io/managed-by: wakeful, wakeful.dev/endpoint: vllm-gpus, wakeful.dev/revision: 35eddcad52}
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
            - {mountPath: /var/cache/wakeful, name: cache}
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
            image: docker.io/vllm/vllm-openai-rocm:v0.35.0
            imagePullPolicy: IfNotPresent
            lifecycle:
              preStop:
                httpGet: {path: /drained, port: 18640}
            name: server
            resources:
              limits: {amd.com/gpu: '4'}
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
            - {mountPath: /var/cache/wakeful, name: cache, readOnly: true}
            - {mountPath: /dev/shm, name: shm}
            - {mountPath: /mnt/claims/models, name: volume-0, readOnly: true}
            - {mountPath: /tmp, name: server-tmp}
          enableServiceLinks: false
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
            supplementalGroups: [44, 992]
          shareProcessNamespace: true
          terminationGracePeriodSeconds: 315
          tolerations:
          - {effect: NoSchedule, key: amd.com/gpu, operator: Exists}
          volumes:
          - emptyDir: {}
            name: tmp
          - emptyDir: {}
            name: cache
          - emptyDir: {medium: Memory, sizeLimit: 1Gi}
            name: shm
          - name: volume-0
            persistentVolumeClaim: {claimName: models}
          - emptyDir: {}
            name: server-tmp
  Pod every-field-standby-:
    exactly:
      apiVersion: v1
      kind: Pod
      metadata:
        annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: 'true', example.com/note: kept, wakeful.dev/shape: '{"gpus":0,"requests":{"memory":"8Gi","cpu":"1"},"limits":{"memory":"8Gi"},"traits":{"OtherImage":{"the
            image wakeful-runtime:0.1.0":"a124885581"},"OwnVolumes":{"/tmp":"dda9b7194c","/var/cache/wakeful":"874d3a1b49","/data":"73a83f2bbf","/etc/app":"dc9ec98a0f","/etc/keys":"e8b8b33931"},"OwnEnvironment":{"WAKEFUL_DRAIN_SECONDS":"9643f850aa","WAKEFUL_CACHE_DIR":"ec33c2ffd7","WAKEFUL_CACHE_MAX_BYTES":"81da0805e0","NVIDIA_VISIBLE_DEVICES":"f74a0cbf65","WAKEFUL_POD_UID":"a0e2f90a58","WAKEFUL_CPU_REQUEST":"4137cb494b","WAKEFUL_MEMORY_REQUEST":"7fe8017b0a"},"OtherScheduling":{"pod.nodeSelector.disk":"ea7caeee9d","pod.affinity":"9c882625d9","pod.topologySpreadConstraints":"e3f6f9a6b6","pod.priorityClassName":"c7e76cd724","pod.runtimeClassName":"4029c36651"},"OtherPodSettings":{"shareProcessNamespace":"018f378f3d","terminationGracePeriodSeconds":"dd85c36981","enableServiceLinks":"e9a80f0bb0","serviceAccountName":"f7515970df","securityContext":"eaee379c00","the
            container''s settings":"ca1cfc5f01"}}}'}
        generateName: every-field-standby-
        labels: {app.kubernetes.io/component: standby, app.kubernetes.io/managed-by: wakeful, team: search, wakeful.dev/pool: every-field, wakeful.dev/revision: 383e670046}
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
          - {mountPath: /var/cache/wakeful, name: cache}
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
        - emptyDir: {}
          name: cache
        - name: volume-0
          persistentVolumeClaim: {claimName: data}
        - configMap: {name: app}
          name: volume-1
        - name: volume-2
          secret: {secretName: keys}
