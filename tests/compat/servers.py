"""Starts each of Wakeful's servers on loopback, and describes it by what it answers."""

import json
import os
import re
import socket
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx2
from prometheus_client.parser import text_string_to_metric_families

from tests.cli.commands import WAKEFUL, Command
from tests.cli.samples import endpoint
from tests.compat.wire import to_line
from tests.hub import Hub
from tests.servers import free_ports, running
from wakeful_api.contract.signing import Signer

MODEL = "acme/tiny"
_POD_UID = "pod"
_MANAGEMENT = "/api/2.0/serving-endpoints"
# Routes that /openapi.json does not list, or that need other values in their paths.
_PUBLIC_ROUTES = [
    "GET /",
    "GET /docs",
    "GET /openapi.json",
    "GET /console",
    "GET /console/",
    "GET /console/api/server",
    "GET /console/api/endpoints",
    "GET /.well-known/databricks-config",
    "POST /chat/completions",
    "POST /completions",
    "POST /responses",
    "POST /embeddings",
    "POST /rerank",
    "POST /v2/rerank",
    "POST /v1/reranking",
    "GET /models",
    "GET /models/{name}",
    "POST /engines/{engine}/chat/completions",
    "POST /engines/{engine}/completions",
    "POST /engines/{engine}/embeddings",
    "POST /v1",
    "GET /v1",
    "POST /invocations",
    "GET /v1/info",
    "GET /v1/health",
]
_GATEWAY_ROUTES = [
    "GET /console/api/endpoint?id={name}.default",
    "GET /endpoints",
    "GET /endpoints/{name}",
    "GET /endpoints/{name}/v1/models",
    "POST /endpoints/{name}/generate",
    "POST /v2/{name}/run",
    "POST /v2/{name}/runsync",
    "GET /v2/{name}/status/{job}",
    "POST /v2/{name}/status/{job}",
    "GET /v2/{name}/stream/{job}",
    "POST /v2/{name}/stream/{job}",
    "POST /v2/{name}/cancel/{job}",
    "POST /v2/{name}/retry/{job}",
    "POST /v2/{name}/purge-queue",
    "GET /v2/{name}/health",
    "GET /v2/{name}/openai/v1/models",
    f"GET {_MANAGEMENT}",
    f"POST {_MANAGEMENT}",
    f"GET {_MANAGEMENT}/front",
    f"PUT {_MANAGEMENT}/front/config",
    f"PATCH {_MANAGEMENT}/front/tags",
    f"GET {_MANAGEMENT}/front/metrics",
    f"GET {_MANAGEMENT}/front/served-models/front/logs",
    f"GET {_MANAGEMENT}/front/served-models/front/build-logs",
    f"DELETE {_MANAGEMENT}/front",
]
_HEALTH_ROUTES = ["GET /healthz", "GET /readyz", "GET /metrics"]
_POD_CALLS = ("generate", "embed", "rerank", "tokenize", "detokenize", "run")
_POD_ROUTES = [
    "GET /warm",
    "GET /wakeful/v1/state",
    "PUT /wakeful/v1/settings",
    *(f"POST /wakeful/v1/{call}" for call in _POD_CALLS),
]
_GREEDY = {"max_tokens": 4, "ignore_eos": True, "sampling": {"temperature": 0, "seed": 1}}
_CHAT = [{"role": "user", "content": "Hi"}]
POD_REQUESTS = {
    "a prompt": ("generate", _GREEDY | {"prompt": "Hi", "logprobs": 1, "prompt_logprobs": 1}),
    "a chat": ("generate", _GREEDY | {"messages": _CHAT}),
    "a seeded draw": ("generate", _GREEDY | {"prompt": "Hi", "sampling": {"seed": 7}}),
    "a resumed stream": ("generate", _GREEDY | {"prompt": "Hi", "produced": [70, 71]}),
    "a refusal": ("generate", _GREEDY | {"prompt": "Hi", "adapter": "absent"}),
    "tokenizing": ("tokenize", {"prompt": "é"}),
    "detokenizing": ("detokenize", {"tokens": [1, 70]}),
}
# These differ from run to run, or are prose.
_UNSTABLE = re.compile(r"\w+_s|logprob|message|cached_tokens|is_over|cache_bytes")


def managed_endpoint(url):
    """A request to the management API for an endpoint that forwards to `url`, with a secret."""
    config = {"openai_api_key": "{{secrets/team/key}}", "openai_api_base": url}
    model = {"name": "chat", "provider": "openai", "task": "llm/v1/chat", "openai_config": config}
    entity = {"name": "front", "external_model": model}
    tags = [{"key": "team", "value": "search"}]
    return {"name": "front", "config": {"served_entities": [entity]}, "tags": tags}


@contextmanager
def hub_environment(model: Path, folder: Path):
    """Yields a Hub that has `model`, and the variables that make a process use it."""
    with Hub({MODEL: model}) as hub:
        yield (
            hub,
            {
                "HF_ENDPOINT": hub.url,
                "HF_HUB_CACHE": str(folder / "hub"),
                "HF_HUB_OFFLINE": "0",
                "HF_HUB_DISABLE_TELEMETRY": "1",
                "WAKEFUL_STANDBY": "0",
                "WAKEFUL_THREADS": "1",
            },
        )


@contextmanager
def wakeful(*arguments, log, environment):
    command = Command([*arguments, "--port", 0], log, environment)
    try:
        yield command
    finally:
        command.process.kill()
        command.process.wait()


def client(url, **options):
    return httpx2.Client(base_url=url, timeout=120, trust_env=False, **options)


def pod_requests():
    """The lines that the installed gateway would send for `POD_REQUESTS`."""
    messages = {
        "generate": "generation.GenerateRequest",
        "tokenize": "tokens.TokenizeRequest",
        "detokenize": "tokens.DetokenizeRequest",
    }
    return {
        name: {"path": f"/wakeful/v1/{call}", "line": to_line(messages[call], fields)}
        for name, (call, fields) in POD_REQUESTS.items()
    }


def describe_servers(model: Path, folder: Path, requests):
    """The routes and metrics of each server, and a pod's replies to `requests`."""
    with ExitStack() as stack:
        enter = stack.enter_context
        _, environment = enter(hub_environment(model, folder))
        paths = [str(Path(__file__).with_name("hook")), os.environ.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        return {
            "pod": _describe_pod(enter(_pod(folder, environment)), requests),
            "serve": _describe_serve(folder, environment),
            "operator": _describe(
                enter(_operator(folder, environment)), ["GET /healthz", "GET /metrics"]
            ),
            **_describe_local_mode(folder, environment),
        }


def _describe(http, routes, *, metrics=True, **names):
    """Calls each route with an empty object, which is enough to tell it from a missing one."""
    statuses = {}
    for route in routes:
        method, path = route.split()
        path = re.sub(r"\{(\w+)[^}]*\}", lambda match: names.get(match[1], "chat"), path)
        statuses[route] = http.request(
            method, path, json=None if method == "GET" else {}
        ).status_code
    return {"routes": statuses} | ({"metrics": _metrics(http, "/metrics")} if metrics else {})


def _metrics(http, url):
    return {
        family.name: {
            "type": family.type,
            "labels": sorted({name for each in family.samples for name in each.labels} - {"le"}),
        }
        for family in text_string_to_metric_families(http.get(url).text)
        if family.name.startswith(("wakeful_", "tgi_")) and not family.name.endswith("_created")
    }


def _public_routes(http):
    paths = http.get("/openapi.json").json()["paths"]
    return [f"{method.upper()} {path}" for path in paths for method in paths[path]] + _PUBLIC_ROUTES


def _describe_serve(folder, environment):
    arguments = ("serve", MODEL, "--alias", "chat", "--max-tokens", 1)
    with (
        wakeful(*arguments, log=folder / "serve.log", environment=environment) as serve,
        client(serve.expect(r"is ready at (\S+)/v1")[1]) as http,
    ):
        http.post("/generate", json={"inputs": "Hi"}).raise_for_status()
        return _describe(http, [*_public_routes(http), "GET /metrics"])


def _describe_local_mode(folder, environment):
    (folder / "chat.yaml").write_text(endpoint("chat", model=MODEL, defaults={"maxTokens": 1}))
    (folder / "secrets/team").mkdir(parents=True)
    (folder / "secrets/team/key").write_text("unused")
    arguments = ("up", "-f", "chat.yaml", "--state-dir", "state", "--secrets-dir", "secrets")
    with wakeful(*arguments, log=folder / "up.log", environment=environment) as up:
        url = up.expect(r"Gateway: +(\S+)/v1")[1]
        urls = up.expect(r"(\S+)/metrics \(gateway\), (\S+) \(controller\)")
        with client(url) as http, client(urls[1]) as internal:
            http.post(_MANAGEMENT, json=managed_endpoint(f"{url}/v1")).raise_for_status()
            job = http.post("/v2/chat/runsync", json={"input": {"prompt": "Hi"}}).json()["id"]
            routes = _public_routes(http) + _GATEWAY_ROUTES
            return {
                "gateway": _describe(http, routes, metrics=False, job=job),
                "gateway, internal": _describe(
                    internal, [*_HEALTH_ROUTES, "GET /wakeful/v1/demand"]
                ),
                "local controller": {"routes": {}, "metrics": _metrics(http, urls[2])},
            }


@contextmanager
def _pod(folder, environment):
    signer, [port] = Signer.generate(), free_ports(1)
    variables = environment | {
        "WAKEFUL_SETTINGS": json.dumps({"model": MODEL, "dtype": "float32"}),
        "WAKEFUL_POD_UID": _POD_UID,
        "WAKEFUL_PUBLIC_KEY": signer.public_key,
        "WAKEFUL_HOST": "127.0.0.1",
        "WAKEFUL_PORT": str(port),
        "WAKEFUL_TERMINATION_LOG": os.devnull,
    }
    url, command = f"http://127.0.0.1:{port}", [sys.executable, "-m", "wakeful_runtime"]
    with (
        running(command, f"{url}/readyz", folder / "pod.log", variables),
        client(url, headers=signer.headers(_POD_UID)) as http,
    ):
        yield http


def _describe_pod(http, requests):
    replies = {"state": http.get("/wakeful/v1/state")}
    for name, request in requests.items():
        replies[name] = http.post(request["path"], content=request["line"])
    return _describe(http, _HEALTH_ROUTES + _POD_ROUTES) | {
        "lines": {name: list(filter(None, it.text.splitlines())) for name, it in replies.items()}
    }


def stable_fields(line):
    """A line's content, with only the type of each value that may differ between two runs."""

    def mask(fields):
        return {k: type(v).__name__ if _UNSTABLE.fullmatch(k) else v for k, v in fields.items()}

    return json.loads(line, object_hook=mask)


@contextmanager
def _operator(folder, environment):
    """Its API server never answers, so it waits for the Lease and serves only its probes."""
    [port] = free_ports(1)
    with socket.create_server(("127.0.0.1", 0)) as api_server:
        cluster = {"server": f"http://127.0.0.1:{api_server.getsockname()[1]}"}
        kubeconfig = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": "test"}}],
        }
        (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
        (folder / "installation.json").write_text("{}")
        (folder / "signing-key.pem").write_bytes(Signer.generate().to_pem())
        variables = environment | {
            "KUBECONFIG": "kubeconfig",
            "WAKEFUL_INSTALLATION_FILE": "installation.json",
            "WAKEFUL_SIGNING_KEY_FILE": "signing-key.pem",
            "WAKEFUL_POD_NAME": "operator",
            "WAKEFUL_POD_NAMESPACE": "wakeful",
            "WAKEFUL_LEASE_NAME": "wakeful",
            "WAKEFUL_GATEWAY_SELECTOR": "app=gateway",
            "WAKEFUL_PORT": str(port),
        }
        # With this variable the operator would use the cluster that the tests themselves run in.
        command = ["env", "-u", "KUBERNETES_SERVICE_HOST", WAKEFUL, "operator"]
        url = f"http://127.0.0.1:{port}"
        with (
            running(command, f"{url}/healthz", folder / "operator.log", variables),
            client(url) as http,
        ):
            yield http
