# Endpoints and pools that use what the examples do not. The recorder renders them with the examples.
apiVersion: v1
kind: List
items:
  - &endpoint
    apiVersion: wakeful.dev/v1alpha1
    kind: InferenceEndpoint
    metadata: {name: every-field, namespace: team}
    spec:
      model: acme/big
      revision: v2
      engine: builtin
      quantize: int4
      dtype: bfloat16
      maxContext: 2048
      speculate: {model: acme/small, revision: v1, tokens: 3}
      ropeScaling: {type: yarn, factor: 4}
      adapters: [{name: sql, model: acme/sql, revision: v3}, {name: own, model: "pvc://models/own"}]
      chatTemplate: "{{ messages[0].content }} $(HOME) é"
      prompt: [{role: system, content: Be brief.}, {role: user, content: "{question}"}]
      defaults:
        temperature: 0.5
        topK: 40
        topP: 0.9
        minP: 0.05
        typicalP: 0.95
        repetitionPenalty: 1.1
        frequencyPenalty: 0.2
        presencePenalty: -0.2
        watermark: true
        maxTokens: 256
        stop: [END]
      trustRemoteCode: true
      tokenSecretRef: {name: hub, key: token}
      resources: {requests: {cpu: 1500m, memory: 3Gi}, limits: {cpu: 2, memory: 4Gi}}
      env:
        - {name: PLAIN, value: "1"}
        - {name: SECRET, valueFrom: {secretKeyRef: {name: team, key: key, optional: true}}}
        - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
      envFrom: [{prefix: A_, configMapRef: {name: shared}}, {secretRef: {name: team}}]
      pod: &pod
        labels: {team: search}
        annotations: {example.com/note: kept}
        nodeSelector: {disk: ssd}
        affinity:
          nodeAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [a]}]}]
        tolerations: [{key: spot, operator: Exists, effect: NoExecute, tolerationSeconds: 30}]
        topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule}]
        priorityClassName: high
        runtimeClassName: gvisor
        serviceAccountName: reader
        imagePullSecrets: [{name: pull}]
        volumes:
          - {mountPath: /data, claim: data, writable: true}
          - {mountPath: /etc/app, configMap: app}
          - {mountPath: /etc/keys, secret: keys}
  - <<: *endpoint
    metadata: {name: builtin-cpu}
    spec: {model: acme/small, speculate: 4, defaults: {temperature: 1}}
  - <<: *endpoint
    metadata: {name: builtin-gpus}
    spec: {model: acme/big, gpus: 2}
  - <<: *endpoint
    metadata: {name: llamacpp-gpu}
    spec: {model: "acme/big-GGUF:Q4_K_M", gpus: 1, engineArgs: [--flash-attn, "on"]}
  - <<: *endpoint
    metadata: {name: vllm-cpu}
    spec: {model: acme/small, engine: vllm}
  - <<: *endpoint
    metadata: {name: vllm-gpus}
    spec: {model: "pvc://models/big", engine: vllm, gpus: 4}
  - <<: *endpoint
    metadata: {name: handler-gpu}
    spec: {engine: handler, image: "acme/worker:1", gpus: 1, pod: {runAsUser: 1000}}
  - <<: *endpoint
    metadata: {name: outside}
    spec: {engine: external, model: big, external: {url: "https://llm.example.com/v1"}}
  - <<: *endpoint
    metadata: {name: pyfunc}
    spec: {model: "models:/main.ml.classifier/1", image: "acme/classifier:1"}
  - &pool
    apiVersion: wakeful.dev/v1alpha1
    kind: StandbyPool
    metadata: {name: every-field, namespace: team}
    spec: {size: 3, preload: transformers, resources: {limits: {memory: 8Gi}}, pod: *pod}
