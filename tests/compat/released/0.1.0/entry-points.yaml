wakeful_operator.bootstrap --help:
  exit status: 0
  prints: [--help, --keys-secret, --namespace, --signing-secret]
wakeful_operator.crd:
  exit status: 0
  prints: ['  name: inferenceendpoints.wakeful.dev']
wakeful_operator.crd standbypools:
  exit status: 0
  prints: ['  name: standbypools.wakeful.dev']
wakeful_operator.reference:
  exit status: 0
  prints: [InferenceEndpoint]
wakeful_operator.reference standbypools:
  exit status: 0
  prints: [StandbyPool]
wakeful_runtime:
  exit status: 1
  prints: ['InvalidSpec: WAKEFUL_']
