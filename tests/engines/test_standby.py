"""Each server's standby as a pod runs it, and vLLM's compiled code from one pod to the next."""

import psutil
import pytest

from tests.engines.engines import ENGINES
from tests.runtime.pods import UID, events_in
from tests.runtime.processes import eventually
from tests.tiny_gguf import recital
from wakeful_api.contract.replica import SETTINGS_PATH, Assignment, RuntimeSettings
from wakeful_api.contract.signing import Signer

pytestmark = pytest.mark.slow

OPERATOR = Signer.generate()


@pytest.fixture(scope="module", params=ENGINES[1:], ids=lambda engine: engine.name)
def engine(request):
    return request.param


@pytest.fixture(autouse=True)
def own_tmp(tmp_path, monkeypatch):
    """A standby saves its assignment there, and all pods of the tests have one UID."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))


def standby(start, engine, **options):
    return start(
        is_standby=True, standby_engine=engine.name, operator_key=OPERATOR.public_key, **options
    )


def claim(pod, engine):
    settings = RuntimeSettings(model=engine.model, engine=engine.name)
    body = Assignment(endpoint="chat", settings=settings).to_line()
    headers = OPERATOR.assignment_headers(UID, body)
    assert pod.http.put(SETTINGS_PATH, content=body, headers=headers).status_code == 204
    return pod.wait_for("ready")


def test_a_claim_only_loads_the_model(start, engine):
    with standby(start, engine) as pod:
        pod.wait_for("standby")
        started = psutil.Process().children(recursive=True)
        assert claim(pod, engine).startup.standby
        reply = pod.generate(
            prompt="\n", max_tokens=4, ignore_eos=True, sampling={"temperature": 0}
        )
        tokens = [event["text"] for event in events_in(reply) if event["type"] == "token"]
        assert len(tokens) == 4
        assert "".join(tokens) == recital(4) or not engine.runs_the_weights
        assert ("--fit off --no-warmup" in pod.log) == (engine.name == "llamacpp")
        # vLLM's process was there before the claim. llama-server cannot start without its model.
        assert (pod.model_process() in started) == (engine.name == "vllm")


@pytest.mark.parametrize("engine", ENGINES[2:], indirect=True, ids=["vllm"])
def test_what_one_pod_compiles_is_in_the_next(start, engine, tmp_path):
    cache, kernel = tmp_path / "cache", ".cache/wakeful-compiled/triton/a/kernel.so"
    with start(home=tmp_path / "first", cache_dir=cache) as pod:
        pod.wait_for("ready")
        (compiled := tmp_path / "first" / kernel).parent.mkdir(parents=True)
        compiled.write_bytes(b"code")
        pod.process.terminate()
        assert pod.process.wait(60) == 0
    [archive] = cache.glob("models/*/vllm-compiled-*.zip")
    assert str(archive.stat().st_size) in archive.with_suffix(".json").read_text()

    with standby(start, engine, home=tmp_path / "second", cache_dir=cache) as pod:
        pod.wait_for("standby")
        claim(pod, engine)
        restored = tmp_path / "second" / kernel
        assert restored.read_bytes() == b"code"
        assert restored.stat().st_mtime_ns == compiled.stat().st_mtime_ns


@pytest.mark.parametrize("engine", ENGINES[2:], indirect=True, ids=["vllm"])
def test_a_standby_whose_server_dies_says_so(start, engine):
    with standby(start, engine) as pod:
        pod.wait_for("standby")
        eventually(pod.model_process).kill()
        assert "vllm exited with status 137 in a standby" in pod.failure().message
