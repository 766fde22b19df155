"""Every engine under `wakeful up`, whose autoscaler is the operator's."""

import httpx2
import psutil
import pytest

from tests.cli.commands import start as command  # noqa: F401
from tests.cli.samples import endpoint
from tests.runtime.processes import eventually

pytestmark = pytest.mark.slow

CHAT = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 17, "temperature": 0}


def test_an_idle_endpoint_leaves_no_process_and_a_job_wakes_it(
    request, engine, hub, tmp_path, tmp_path_factory
):
    spec = {"model": engine.model, "engine": engine.name, "autoscaling": {"idleTimeout": "1s"}}
    (tmp_path / "chat.yaml").write_text(endpoint("chat", **spec))
    variables = {
        "HF_ENDPOINT": hub.url,
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "WAKEFUL_KERNEL_CACHE_DIR": str(tmp_path_factory.getbasetemp() / "pod-kernels"),
    } | ({"PATH": engine.find_server(tmp_path)} if engine.find_server else {})
    up = request.getfixturevalue("command")("up", "-f", "chat.yaml", "--port", 0, **variables)
    url = up.expect(r"Gateway: +(\S+)/v1")[1]

    with httpx2.Client(base_url=url, trust_env=False, timeout=120) as http:
        databricks = http.post("/serving-endpoints/chat/invocations", json=CHAT).json()
        assert "choices" in databricks, up.output
        family = psutil.Process(up.process.pid).children(recursive=True)
        eventually(lambda: http.get("/endpoints/chat").json()["status"]["phase"] == "Sleeping")
        assert not psutil.wait_procs(family, 60)[1]
        runpod = http.post("/v2/chat/runsync", json={"input": CHAT}).json()
        status = http.get("/endpoints/chat").json()["status"]

    text = databricks["choices"][0]["message"]["content"]
    assert text
    assert "".join(x for each in runpod["output"] for x in each["choices"][0]["tokens"]) == text
    assert (status["engine"], status["model"]["contextLength"] >= 8192) == (engine.name, True)
