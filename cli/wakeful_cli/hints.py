"""Builds the URLs and example `curl` commands that are printed once a model is ready."""

import json
import shlex

from wakeful_api.resource.status import Task

_QUESTION = "Why is the sky blue?"
_EXAMPLE_REQUESTS: dict[Task, tuple[str, dict[str, object]]] = {
    Task.GENERATE: (
        "chat/completions",
        {"messages": [{"role": "user", "content": _QUESTION}], "max_tokens": 64},
    ),
    Task.EMBED: ("embeddings", {"input": _QUESTION}),
    Task.RERANK: (
        "rerank",
        {"query": _QUESTION, "documents": ["Cats purr.", "Air scatters blue light."]},
    ),
}


def base_url(host: str, port: int) -> str:
    if host in ("", "0.0.0.0", "::"):
        host = "localhost"
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def curl_line(url: str, model: str, *, needs_key: bool, task: Task = Task.GENERATE) -> str:
    key = ' -H "Authorization: Bearer $WAKEFUL_API_KEY"' if needs_key else ""
    if task is Task.RUN:
        return f"curl {shlex.quote(f'{url}/v2/{model}/runsync')}{key} -d '{{\"input\": {{}}}}'"
    route, fields = _EXAMPLE_REQUESTS[task]
    body = json.dumps({"model": model, **fields}, ensure_ascii=False)
    target = shlex.quote(f"{url}/v1/{route}")
    return f"curl {target}{key} -H 'Content-Type: application/json' -d {shlex.quote(body)}"
