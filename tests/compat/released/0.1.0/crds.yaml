inferenceendpoints.wakeful.dev/v1alpha1:
  columns: [Model, Phase, Ready, Desired, Reason, Age, Quantization, Last wake, Upgrade, Message]
  names:
    kind: InferenceEndpoint
    plural: inferenceendpoints
    shortNames: [iep]
    singular: inferenceendpoint
  schema:
    properties:
      apiVersion: {type: string}
      kind: {type: string}
      metadata: {type: object}
      spec:
        properties:
          adapters:
            items:
              properties:
                model: {maxLength: 1024, minLength: 1, type: string}
                name: {maxLength: 200, pattern: '^[A-Za-z0-9][-A-Za-z0-9_./]*$', type: string}
                revision: {maxLength: 255, minLength: 1, type: string}
              required: [name, model]
              type: object
            maxItems: 64
            type: array
          aliases:
            items: {maxLength: 200, pattern: '^[A-Za-z0-9][-A-Za-z0-9_./@]*$', type: string}
            maxItems: 32
            type: array
          autoscaling:
            default: {}
            properties:
              holdTimeout: {default: 10m, minimum: 0, pattern: '^(?:(?:([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+|[0-9]+(?:\.[0-9]+)?)$', x-kubernetes-int-or-string: true}
              idleTimeout: {default: 5m, minimum: 0, pattern: '^(?:(?:([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+|[0-9]+(?:\.[0-9]+)?)$', x-kubernetes-int-or-string: true}
              maxQueue: {minimum: 1, type: integer}
              maxReplicas: {default: 1, maximum: 1000, minimum: 1, type: integer}
              minReplicas: {maximum: 1000, minimum: 0, type: integer}
              scaleDownDelay: {default: 1m, minimum: 0, pattern: '^(?:(?:([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+|[0-9]+(?:\.[0-9]+)?)$', x-kubernetes-int-or-string: true}
              targetConcurrency: {minimum: 1, type: integer}
            type: object
            x-kubernetes-validations:
            - {rule: '!has(self.minReplicas) || self.minReplicas <= self.maxReplicas'}
          chatTemplate: {maxLength: 32768, minLength: 1, type: string}
          command:
            items: {type: string}
            maxItems: 256
            minItems: 1
            type: array
          defaults:
            properties:
              frequencyPenalty: {maximum: 2, minimum: -2, type: number}
              maxTokens: {maximum: 2147483647, minimum: 1, type: integer}
              minP: {maximum: 1, minimum: 0, type: number}
              presencePenalty: {maximum: 2, minimum: -2, type: number}
              repetitionPenalty: {maximum: 100, minimum: 0.01, type: number}
              stop:
                items: {maxLength: 1024, minLength: 1, type: string}
                maxItems: 64
                type: array
              temperature: {maximum: 1000, minimum: 0, type: number}
              topK: {maximum: 2147483647, minimum: 0, type: integer}
              topP: {maximum: 1, minimum: 0, type: number}
              typicalP: {maximum: 1, minimum: 0, type: number}
              watermark: {type: boolean}
            type: object
          dtype:
            default: auto
            enum: [auto, bfloat16, float16, float32]
            type: string
          engine:
            default: auto
            enum: [auto, builtin, llamacpp, vllm, external, handler]
            type: string
          engineArgs:
            items: {type: string}
            maxItems: 256
            type: array
          env:
            items:
              properties:
                name: {maxLength: 253, minLength: 1, type: string}
                value: {type: string}
                valueFrom:
                  properties:
                    configMapKeyRef:
                      properties:
                        key: {minLength: 1, type: string}
                        name: {minLength: 1, type: string}
                        optional: {type: boolean}
                      required: [name, key]
                      type: object
                    fieldRef:
                      properties:
                        fieldPath: {type: string}
                      required: [fieldPath]
                      type: object
                    secretKeyRef:
                      properties:
                        key: {minLength: 1, type: string}
                        name: {minLength: 1, type: string}
                        optional: {type: boolean}
                      required: [name, key]
                      type: object
                  type: object
              required: [name]
              type: object
              x-kubernetes-validations:
              - {rule: '!(self.name.upperAscii() in [''WAKEFUL_SETTINGS'', ''WAKEFUL_PINS'', ''WAKEFUL_POD_UID'', ''WAKEFUL_PUBLIC_KEY'', ''WAKEFUL_DRAIN_SECONDS'', ''WAKEFUL_HOST'', ''WAKEFUL_PORT'', ''WAKEFUL_CACHE_DIR'',
                  ''WAKEFUL_CACHE_MAX_BYTES'', ''WAKEFUL_CPU_REQUEST'', ''WAKEFUL_MEMORY_REQUEST'', ''WAKEFUL_TERMINATION_LOG'', ''WAKEFUL_WORKER_PORT'', ''WAKEFUL_SCORING_DIR'', ''WAKEFUL_OPERATOR_KEY''])'}
            maxItems: 128
            type: array
          envFrom:
            items:
              properties:
                configMapRef:
                  properties:
                    name: {minLength: 1, type: string}
                    optional: {type: boolean}
                  required: [name]
                  type: object
                prefix: {type: string}
                secretRef:
                  properties:
                    name: {minLength: 1, type: string}
                    optional: {type: boolean}
                  required: [name]
                  type: object
              type: object
            type: array
          external:
            properties:
              apiKeySecretRef:
                properties:
                  key: {default: api-key, minLength: 1, type: string}
                  name: {minLength: 1, type: string}
                required: [name]
                type: object
              url: {maxLength: 2048, pattern: '^https?://[^\s/@?#]+(/[^\s#]*)?$', type: string}
            required: [url]
            type: object
          gpus: {default: 0, maximum: 64, minimum: 0, type: integer}
          image: {maxLength: 1024, pattern: ^\S+$, type: string}
          maxContext: {minimum: 2, type: integer}
          model: {maxLength: 1024, minLength: 1, type: string}
          pod:
            properties:
              affinity: {type: object, x-kubernetes-preserve-unknown-fields: true}
              annotations:
                additionalProperties: {type: string}
                type: object
              imagePullSecrets:
                items:
                  properties:
                    name: {minLength: 1, type: string}
                  required: [name]
                  type: object
                type: array
              labels:
                additionalProperties: {type: string}
                type: object
              nodeSelector:
                additionalProperties: {type: string}
                type: object
              priorityClassName: {type: string}
              runAsUser: {maximum: 2147483647, minimum: 1, type: integer}
              runtimeClassName: {type: string}
              serviceAccountName: {type: string}
              tolerations:
                items:
                  properties:
                    effect:
                      enum: [NoSchedule, PreferNoSchedule, NoExecute]
                      type: string
                    key: {type: string}
                    operator:
                      enum: [Exists, Equal]
                      type: string
                    tolerationSeconds: {type: integer}
                    value: {type: string}
                  type: object
                type: array
              topologySpreadConstraints:
                items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                type: array
              volumes:
                items:
                  properties:
                    claim: {type: string}
                    configMap: {type: string}
                    mountPath: {pattern: ^/, type: string}
                    secret: {type: string}
                    writable: {type: boolean}
                  required: [mountPath]
                  type: object
                  x-kubernetes-validations:
                  - {rule: '[has(self.claim), has(self.configMap), has(self.secret)].exists_one(x, x)'}
                  - {rule: has(self.claim) || !has(self.writable)}
                maxItems: 32
                type: array
            type: object
            x-kubernetes-validations:
            - {rule: '!has(self.labels) || ![''wakeful.dev/endpoint'', ''wakeful.dev/revision'', ''wakeful.dev/pool'', ''app.kubernetes.io/component'', ''app.kubernetes.io/managed-by''].exists(name, name
                in self.labels)'}
            - {rule: '!has(self.annotations) || ![''wakeful.dev/claimed-from'', ''wakeful.dev/claimed-at'', ''wakeful.dev/shape''].exists(name, name in self.annotations)'}
          priority: {default: 0, maximum: 1000000, minimum: -1000000, type: integer}
          prompt:
            items:
              properties:
                content: {maxLength: 32768, type: string}
                role:
                  enum: [system, user, assistant]
                  type: string
              required: [role, content]
              type: object
            maxItems: 64
            type: array
          quantize:
            enum: [int8, int4, bitsandbytes, bitsandbytes-nf4, bitsandbytes-fp4, eetq, fp8, gptq, awq, marlin, exl2]
            type: string
          replicas: {maximum: 1000, minimum: 0, type: integer}
          resources:
            properties:
              limits:
                additionalProperties: {minimum: 0, pattern: '^([0-9]+(?:\.[0-9]+)?|\.[0-9]+)(m|k|M|G|T|P|Ki|Mi|Gi|Ti|Pi)?$', x-kubernetes-int-or-string: true}
                type: object
              requests:
                additionalProperties: {minimum: 0, pattern: '^([0-9]+(?:\.[0-9]+)?|\.[0-9]+)(m|k|M|G|T|P|Ki|Mi|Gi|Ti|Pi)?$', x-kubernetes-int-or-string: true}
                type: object
            type: object
          revision: {maxLength: 255, minLength: 1, type: string}
          ropeScaling:
            properties:
              factor: {maximum: 1024, minimum: 1, type: number}
              type:
                enum: [linear, dynamic, yarn]
                type: string
            required: [type, factor]
            type: object
          routes:
            items:
              properties:
                endpoint: {maxLength: 63, pattern: '^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$', type: string}
                weight: {maximum: 100, minimum: 0, type: integer}
              required: [endpoint, weight]
              type: object
            maxItems: 16
            type: array
          scaleToZero: {default: true, type: boolean}
          speculate:
            maximum: 16
            minimum: 0
            properties:
              model: {maxLength: 1024, minLength: 1, type: string}
              revision: {maxLength: 255, minLength: 1, type: string}
              tokens: {default: 4, maximum: 16, minimum: 1, type: integer}
            required: [model]
            x-kubernetes-preserve-unknown-fields: true
          standbyPool: {pattern: '^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$', type: string}
          tokenSecretRef:
            properties:
              key: {default: token, type: string}
              name: {minLength: 1, type: string}
            required: [name]
            type: object
          trustRemoteCode: {default: false, type: boolean}
        type: object
        x-kubernetes-validations:
        - {rule: self.scaleToZero || !has(self.autoscaling.minReplicas) || self.autoscaling.minReplicas > 0}
        - {rule: '!has(self.revision) || !(has(self.model) && (self.model.startsWith(''pvc://'') || self.model.startsWith(''s3://'') || self.model.startsWith(''models:/'') || self.model.startsWith(''/'')))'}
        - {rule: '!(has(self.model) && (self.model.startsWith(''pvc://''))) || self.model.matches(''^pvc://([a-z0-9][-a-z0-9.]*)(?:/(.*))?$'')'}
        - {rule: '!(has(self.model) && (self.model.startsWith(''s3://''))) || self.model.matches(''^s3://[^/ ]+(/.*)?$'')'}
        - {rule: '!(has(self.model) && (self.model.startsWith(''models:/''))) || self.model.matches(''^models:/[^/@]+[/@][^/@]+$'')'}
        - {rule: '!has(self.adapters) || self.adapters.all(a, self.adapters.exists_one(b, b.name == a.name))'}
        - {rule: 'has(self.model) || self.engine == ''handler'' || has(self.routes) && self.routes.map(r, r.weight).sum() >= 100'}
        - {rule: '!has(self.routes) || self.routes.map(r, r.weight).sum() <= 100'}
        - {rule: '!has(self.routes) || self.routes.all(a, self.routes.exists_one(b, b.endpoint == a.endpoint))'}
        - {rule: '!has(self.aliases) || self.aliases.all(a, self.aliases.exists_one(b, b == a))'}
        - {rule: has(self.model) || self.engine == 'handler' || !has(self.routes) || !has(self.revision) && !has(self.quantize) && !has(self.ropeScaling) && !has(self.chatTemplate) && !has(self.tokenSecretRef)
            && (!has(self.adapters) || size(self.adapters) == 0) && self.dtype == 'auto' && !self.trustRemoteCode && !has(self.maxContext) && !has(self.defaults) && (!has(self.prompt) || size(self.prompt)
            == 0) && self.gpus == 0 && !has(self.standbyPool) && self.engine == 'auto' && self.priority == 0}
        - {rule: '!(self.engine == ''handler'') || has(self.image) || has(self.command)'}
        - {rule: self.engine == 'handler' || !has(self.command)}
        - {rule: 'has(self.image) || !has(self.pod) || !has(self.pod.runAsUser) || (self.engine == ''llamacpp'' || self.engine == ''auto'' && (has(self.model) && !self.model.startsWith(''models:/'') &&
            self.model.matches(''(?i)[.]gguf$|^[^/:]+/[^/:]+:.+$|[-_]gguf/?$''))) || (self.engine == ''vllm'')'}
        - {rule: 'self.engine == ''handler'' || !has(self.image) || (self.engine == ''llamacpp'' || self.engine == ''auto'' && (has(self.model) && !self.model.startsWith(''models:/'') && self.model.matches(''(?i)[.]gguf$|^[^/:]+/[^/:]+:.+$|[-_]gguf/?$'')))
            || (self.engine == ''vllm'') || self.engine == ''auto'' && (has(self.model) && (self.model.startsWith(''models:/'')))'}
        - {rule: '!has(self.image) || !(has(self.model) && (self.model.startsWith(''models:/''))) || !has(self.revision) && !has(self.quantize) && !has(self.ropeScaling) && !has(self.chatTemplate) && !has(self.tokenSecretRef)
            && (!has(self.adapters) || size(self.adapters) == 0) && self.dtype == ''auto'' && !self.trustRemoteCode && !has(self.maxContext) && !has(self.defaults) && (!has(self.prompt) || size(self.prompt)
            == 0)'}
        - {rule: '(!has(self.engineArgs) || size(self.engineArgs) == 0) || (self.engine == ''llamacpp'' || self.engine == ''auto'' && (has(self.model) && !self.model.startsWith(''models:/'') && self.model.matches(''(?i)[.]gguf$|^[^/:]+/[^/:]+:.+$|[-_]gguf/?$'')))
            || (self.engine == ''vllm'')'}
        - {rule: '!(self.engine in [''builtin'', ''vllm'']) || !(has(self.model) && !self.model.startsWith(''models:/'') && self.model.matches(''(?i)[.]gguf$|^[^/:]+/[^/:]+:.+$''))'}
        - {rule: '!has(self.quantize) || self.quantize != ''exl2'''}
        - {rule: '!(has(self.model) && self.model.startsWith(''models:/'')) || !(self.engine == ''llamacpp'' || self.engine == ''auto'' && (has(self.model) && !self.model.startsWith(''models:/'') && self.model.matches(''(?i)[.]gguf$|^[^/:]+/[^/:]+:.+$|[-_]gguf/?$'')))'}
        - {rule: '!(has(self.defaults) && has(self.defaults.watermark) && self.defaults.watermark) || !(self.engine == ''llamacpp'' || self.engine == ''auto'' && (has(self.model) && !self.model.startsWith(''models:/'')
            && self.model.matches(''(?i)[.]gguf$|^[^/:]+/[^/:]+:.+$|[-_]gguf/?$'')))'}
        - {rule: '!(has(self.quantize)) || !(self.engine == ''llamacpp'' || self.engine == ''auto'' && (has(self.model) && !self.model.startsWith(''models:/'') && self.model.matches(''(?i)[.]gguf$|^[^/:]+/[^/:]+:.+$|[-_]gguf/?$'')))'}
        - {rule: '!(self.dtype != ''auto'') || !(self.engine == ''llamacpp'' || self.engine == ''auto'' && (has(self.model) && !self.model.startsWith(''models:/'') && self.model.matches(''(?i)[.]gguf$|^[^/:]+/[^/:]+:.+$|[-_]gguf/?$'')))'}
        - {rule: '!(self.trustRemoteCode) || !(self.engine == ''llamacpp'' || self.engine == ''auto'' && (has(self.model) && !self.model.startsWith(''models:/'') && self.model.matches(''(?i)[.]gguf$|^[^/:]+/[^/:]+:.+$|[-_]gguf/?$'')))'}
        - {rule: '!(has(self.ropeScaling) && self.ropeScaling.type == ''dynamic'') || !(self.engine == ''llamacpp'' || self.engine == ''auto'' && (has(self.model) && !self.model.startsWith(''models:/'')
            && self.model.matches(''(?i)[.]gguf$|^[^/:]+/[^/:]+:.+$|[-_]gguf/?$'')))'}
        - {rule: '!(has(self.model) && self.model.startsWith(''models:/'')) || !(self.engine == ''vllm'')'}
        - {rule: '!(has(self.defaults) && has(self.defaults.watermark) && self.defaults.watermark) || !(self.engine == ''vllm'')'}
        - {rule: '!(has(self.quantize) && self.quantize in [''int8'', ''int4'', ''eetq'', ''bitsandbytes'', ''bitsandbytes-nf4'', ''bitsandbytes-fp4'']) || !(self.engine == ''vllm'')'}
        - {rule: '!(has(self.defaults) && has(self.defaults.typicalP) && self.defaults.typicalP < 1.0) || !(self.engine == ''vllm'')'}
        - {rule: self.engine == 'external' || !has(self.external)}
        - {rule: '!(self.engine == ''external'') || has(self.external) || (has(self.model) && (self.model.startsWith(''models:/'')))'}
        - {rule: '!(self.engine == ''external'') || !(has(self.model) && (self.model.startsWith(''pvc://'') || self.model.startsWith(''s3://'')))'}
        - {rule: self.engine != 'external' || !has(self.revision)}
        - {rule: self.engine != 'external' || !has(self.quantize)}
        - {rule: self.engine != 'external' || !has(self.ropeScaling)}
        - {rule: self.engine != 'external' || !has(self.chatTemplate)}
        - {rule: self.engine != 'external' || !has(self.tokenSecretRef)}
        - {rule: self.engine != 'external' || (!has(self.adapters) || size(self.adapters) == 0)}
        - {rule: self.engine != 'external' || self.dtype == 'auto'}
        - {rule: self.engine != 'external' || !self.trustRemoteCode}
        - {rule: self.engine != 'external' || self.gpus == 0}
        - {rule: self.engine != 'handler' || !has(self.model)}
        - {rule: self.engine != 'handler' || !has(self.revision)}
        - {rule: self.engine != 'handler' || !has(self.quantize)}
        - {rule: self.engine != 'handler' || !has(self.ropeScaling)}
        - {rule: self.engine != 'handler' || !has(self.chatTemplate)}
        - {rule: self.engine != 'handler' || !has(self.tokenSecretRef)}
        - {rule: self.engine != 'handler' || (!has(self.adapters) || size(self.adapters) == 0)}
        - {rule: self.engine != 'handler' || self.dtype == 'auto'}
        - {rule: self.engine != 'handler' || !self.trustRemoteCode}
        - {rule: self.engine != 'handler' || !has(self.maxContext)}
        - {rule: self.engine != 'handler' || !has(self.defaults)}
        - {rule: self.engine != 'handler' || (!has(self.prompt) || size(self.prompt) == 0)}
      status:
        properties:
          cachedOn:
            items: {type: string}
            type: array
          concurrency: {type: integer}
          conditions:
            items:
              properties:
                lastTransitionTime: {format: date-time, type: string}
                message: {type: string}
                observedGeneration: {type: integer}
                reason: {type: string}
                status:
                  enum: ['True', 'False', Unknown]
                  type: string
                type: {type: string}
              required: [type, status, reason, message, lastTransitionTime]
              type: object
            type: array
            x-kubernetes-list-map-keys: [type]
            x-kubernetes-list-type: map
          desiredReplicas: {type: integer}
          download:
            properties:
              doneBytes: {type: integer}
              totalBytes: {type: integer}
            required: [doneBytes, totalBytes]
            type: object
          engine: {type: string}
          engineChosenFor: {type: string}
          engineReason: {type: string}
          lastWake:
            properties:
              decide: {type: number}
              firstToken: {type: number}
              import: {type: number}
              load: {type: number}
              schedule: {type: number}
              standby: {type: boolean}
              start: {type: number}
            type: object
          lastWakeSeconds: {type: number}
          latestRevision: {type: string}
          model:
            properties:
              cacheBytes: {type: integer}
              checkpointQuantization: {type: string}
              commit: {type: string}
              contextLength: {type: integer}
              dtype: {type: string}
              expanded: {type: boolean}
              name: {type: string}
              originalWeightBytes: {type: integer}
              quantization: {type: string}
              shards: {type: integer}
              task:
                enum: [generate, embed, rerank, run]
                type: string
              weightBytes: {type: integer}
            required: [name]
            type: object
          observedGeneration: {type: integer}
          phase:
            enum: [Starting, Ready, Sleeping, Waking, Degraded, Failed]
            type: string
          pins:
            additionalProperties: {type: string}
            type: object
          readyReplicas: {type: integer}
          replicas: {type: integer}
          retiringRevisions:
            items: {type: string}
            type: array
          retries:
            items:
              properties:
                attempts: {type: integer}
                failedAt: {format: date-time, type: string}
                message: {type: string}
                nextAt: {format: date-time, type: string}
                reason:
                  enum: [ModelNotFound, GatedModel, HubUnreachable, UnsupportedModel, UnsupportedQuantization, OutOfMemory, CacheFull, GPUUnavailable, ImagePullFailed, SecretMissing, PodRejected, InvalidSpec,
                    RuntimeCrashed, Evicted, HandlerFailed, RegistryUnreachable, StorageUnreachable, AccessDenied]
                  type: string
                revision: {type: string}
              required: [revision, reason, message]
              type: object
            type: array
          routes:
            items:
              properties:
                endpoint: {type: string}
                state:
                  enum: [Available, Starting, Missing, Loop, Paused, Failed]
                  type: string
              required: [endpoint, state]
              type: object
            type: array
          selector: {type: string}
          servingRevision: {type: string}
          upgrade:
            enum: [Queued, Halted, Proving, Failed]
            type: string
          url: {type: string}
        type: object
    required: [spec]
    type: object
    x-kubernetes-validations:
    - {rule: 'self.metadata.name.matches(''^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$'')'}
  scope: Namespaced
  served: true
  subresources:
    scale: {labelSelectorPath: .status.selector, specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}
    status: {}
standbypools.wakeful.dev/v1alpha1:
  columns: [Size, Ready, GPUs, Reason, Age, Up-to-date, Message]
  names:
    kind: StandbyPool
    plural: standbypools
    shortNames: [sbp]
    singular: standbypool
  schema:
    properties:
      apiVersion: {type: string}
      kind: {type: string}
      metadata: {type: object}
      spec:
        default: {}
        properties:
          gpus: {default: 0, maximum: 64, minimum: 0, type: integer}
          pod:
            properties:
              affinity: {type: object, x-kubernetes-preserve-unknown-fields: true}
              annotations:
                additionalProperties: {type: string}
                type: object
              imagePullSecrets:
                items:
                  properties:
                    name: {minLength: 1, type: string}
                  required: [name]
                  type: object
                type: array
              labels:
                additionalProperties: {type: string}
                type: object
              nodeSelector:
                additionalProperties: {type: string}
                type: object
              priorityClassName: {type: string}
              runAsUser: {maximum: 2147483647, minimum: 1, type: integer}
              runtimeClassName: {type: string}
              serviceAccountName: {type: string}
              tolerations:
                items:
                  properties:
                    effect:
                      enum: [NoSchedule, PreferNoSchedule, NoExecute]
                      type: string
                    key: {type: string}
                    operator:
                      enum: [Exists, Equal]
                      type: string
                    tolerationSeconds: {type: integer}
                    value: {type: string}
                  type: object
                type: array
              topologySpreadConstraints:
                items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                type: array
              volumes:
                items:
                  properties:
                    claim: {type: string}
                    configMap: {type: string}
                    mountPath: {pattern: ^/, type: string}
                    secret: {type: string}
                    writable: {type: boolean}
                  required: [mountPath]
                  type: object
                  x-kubernetes-validations:
                  - {rule: '[has(self.claim), has(self.configMap), has(self.secret)].exists_one(x, x)'}
                  - {rule: has(self.claim) || !has(self.writable)}
                maxItems: 32
                type: array
            type: object
            x-kubernetes-validations:
            - {rule: '!has(self.labels) || ![''wakeful.dev/endpoint'', ''wakeful.dev/revision'', ''wakeful.dev/pool'', ''app.kubernetes.io/component'', ''app.kubernetes.io/managed-by''].exists(name, name
                in self.labels)'}
            - {rule: '!has(self.annotations) || ![''wakeful.dev/claimed-from'', ''wakeful.dev/claimed-at'', ''wakeful.dev/shape''].exists(name, name in self.annotations)'}
          preload:
            default: auto
            enum: [auto, transformers]
            type: string
          resources:
            properties:
              limits:
                additionalProperties: {minimum: 0, pattern: '^([0-9]+(?:\.[0-9]+)?|\.[0-9]+)(m|k|M|G|T|P|Ki|Mi|Gi|Ti|Pi)?$', x-kubernetes-int-or-string: true}
                type: object
              requests:
                additionalProperties: {minimum: 0, pattern: '^([0-9]+(?:\.[0-9]+)?|\.[0-9]+)(m|k|M|G|T|P|Ki|Mi|Gi|Ti|Pi)?$', x-kubernetes-int-or-string: true}
                type: object
            type: object
          size: {default: 1, maximum: 1000, minimum: 0, type: integer}
        type: object
        x-kubernetes-validations:
        - {rule: '!has(self.pod) || !has(self.pod.runAsUser)'}
      status:
        properties:
          conditions:
            items:
              properties:
                lastTransitionTime: {format: date-time, type: string}
                message: {type: string}
                observedGeneration: {type: integer}
                reason: {type: string}
                status:
                  enum: ['True', 'False', Unknown]
                  type: string
                type: {type: string}
              required: [type, status, reason, message, lastTransitionTime]
              type: object
            type: array
            x-kubernetes-list-map-keys: [type]
            x-kubernetes-list-type: map
          observedGeneration: {type: integer}
          readyReplicas: {type: integer}
          replicas: {type: integer}
          selector: {type: string}
          updatedReplicas: {type: integer}
        type: object
    type: object
    x-kubernetes-validations:
    - {rule: 'self.metadata.name.matches(''^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$'')'}
  scope: Namespaced
  served: true
  subresources:
    scale: {labelSelectorPath: .status.selector, specReplicasPath: .spec.size, statusReplicasPath: .status.replicas}
    status: {}
