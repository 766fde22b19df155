"""Specs of each engine. pydantic and the API server must agree on all of them."""

HANDLER = {"engine": "handler", "image": "acme/worker:1"}
EXTERNAL = {"engine": "external", "model": "gpt-4o", "external": {"url": "https://a.example/v1"}}
PYFUNC = {"model": "models:/main.ml.poet/1", "image": "acme/poet:1"}
GGUF = {"model": "acme/poet:Q4_K_M.gguf"}
LLAMACPP = {"engine": "llamacpp", "model": "pvc://models/poet"}
VLLM = {"engine": "vllm", "model": "acme/poet"}
ROUTES = {"routes": [{"endpoint": "a", "weight": 100}]}

ACCEPTED = [
    HANDLER | {"command": ["python", "h.py"], "gpus": 1, "pod": {"runAsUser": 1000}},
    HANDLER | {"routes": [{"endpoint": "canary", "weight": 10}]},
    HANDLER | {"pod": {"volumes": [{"mountPath": "/v", "claim": "c", "writable": True}]}},
    {"engine": "handler", "command": ["./start"]},
    EXTERNAL | {"defaults": {"temperature": 0}, "maxContext": 4096},
    {"engine": "external", "model": "models:/poet@champion"},
    {"engine": "builtin", "model": "s3://bucket/a/b"},
    PYFUNC | {"gpus": 1},
    GGUF | {"engineArgs": ["--main-gpu", "1"], "image": "acme/llama:1", "maxContext": 64},
    {"model": "acme/Poet-GGUF", "revision": "v1", "pod": {"runAsUser": 1000}},
    {"model": "acme/poet-gguf", "engine": "builtin", "quantize": "int8"},
    LLAMACPP | {"ropeScaling": {"type": "yarn", "factor": 2}, "defaults": {"watermark": False}},
    VLLM | {"image": "acme/vllm:1", "quantize": "fp8", "gpus": 4, "engineArgs": ["-O3"]},
    VLLM | {"defaults": {"typicalP": 1}, "trustRemoteCode": True},
    EXTERNAL | {"model": "poet.gguf"},
]

REFUSED = [
    ({"engine": "handler"}, "needs an image"),
    (HANDLER | {"model": "a/b"}, "model does not apply to engine: handler"),
    (HANDLER | {"quantize": "int8"}, "quantize does not apply to engine: handler"),
    (HANDLER | {"defaults": {"topK": 1}}, "defaults does not apply to engine: handler"),
    (HANDLER | {"tokenSecretRef": {"name": "a"}}, "tokenSecretRef does not apply"),
    (HANDLER | {"external": EXTERNAL["external"]}, "external applies only to engine: external"),
    (
        HANDLER | {"pod": {"volumes": [{"mountPath": "/v", "secret": "s", "writable": True}]}},
        "only to a claim",
    ),
    (EXTERNAL | {"gpus": 1}, "gpus does not apply to engine: external"),
    (EXTERNAL | {"dtype": "float32"}, "dtype does not apply to engine: external"),
    (EXTERNAL | {"model": "s3://bucket/a"}, "the name that the external API knows"),
    (EXTERNAL | {"external": {"url": "https://me:secret@a.example"}}, "external.url"),
    ({"engine": "external", "model": "gpt-4o"}, "needs external.url"),
    ({"engine": "external", "external": EXTERNAL["external"]}, "model is required"),
    ({"model": "a/b", "command": ["a"]}, "command applies only to engine: handler"),
    ({"model": "a/b", "image": "a"}, "image applies only to engine: handler"),
    ({"model": "a/b", "pod": {"runAsUser": 1}}, "runAsUser applies only to an image"),
    (PYFUNC | {"engine": "builtin"}, "image applies only"),
    (PYFUNC | {"quantize": "int8"}, "a model in its own image"),
    ({"model": "models:/poet"}, "models:/name/version"),
    ({"model": "s3://"}, "s3://bucket/path"),
    ({"model": "models:/poet/1", "revision": "main"}, "from the Hub"),
    (ROUTES | {"engine": "builtin"}, "need a model"),
    (ROUTES | {"standbyPool": "warm"}, "need a model"),
    (ROUTES | {"priority": 1}, "need a model"),
    ({"model": "a/b", "engineArgs": ["--a"]}, "engineArgs applies only to engine: llamacpp"),
    (HANDLER | {"engineArgs": ["--a"]}, "engineArgs applies only"),
    ({"model": "a/b", "quantize": "exl2"}, "Name a GGUF, GPTQ or AWQ build"),
    ({"model": "/models/POET.GGUF", "engine": "builtin"}, "runs on engine: llamacpp"),
    (VLLM | {"model": "acme/poet:Q4_K_M"}, "runs on engine: llamacpp"),
    (GGUF | {"quantize": "int4"}, "quantize does not apply to engine: llamacpp"),
    (LLAMACPP | {"dtype": "float16"}, "dtype does not apply to engine: llamacpp"),
    (LLAMACPP | {"kvCacheDtype": "fp8"}, "kvCacheDtype does not apply to engine: llamacpp"),
    (LLAMACPP | {"trustRemoteCode": True}, "trustRemoteCode does not apply"),
    (LLAMACPP | {"ropeScaling": {"type": "dynamic", "factor": 2}}, "dynamic does not apply"),
    (LLAMACPP | {"defaults": {"watermark": True}}, "watermark does not apply"),
    (LLAMACPP | {"command": ["a"]}, "command applies only"),
    (VLLM | {"model": "models:/poet/1"}, "model does not apply to engine: vllm"),
    (VLLM | {"quantize": "int8"}, "does not apply to engine: vllm: use fp8"),
    (VLLM | {"prefixCache": {"persist": True}}, "persist does not apply to engine: vllm"),
    (VLLM | {"defaults": {"typicalP": 0.5}}, "typicalP does not apply to engine: vllm"),
]
