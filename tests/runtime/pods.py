"""Runtime pods as processes, over a Hub on loopback."""

import json
from contextlib import contextmanager

import httpx2

from tests.runtime.processes import eventually, python_process
from wakeful_api.contract.errors import Failure
from wakeful_api.contract.replica import GENERATE_PATH, STATE_PATH, ReplicaState
from wakeful_api.contract.signing import Signer
from wakeful_api.http.server import bind

SIGNER = Signer.generate()
UID = "pod-uid"


class Pod:
    def __init__(self, process, folder, client):
        self.process, self.folder, self.http = process, folder, client

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def state(self):
        assert self.process.poll() is None, self.log
        return ReplicaState.model_validate_json(self.http.get(STATE_PATH).content)

    def wait_for(self, stage):
        return eventually(lambda: (state := self.state()).stage == stage and state)

    def generate(self, **request):
        return self.http.post(GENERATE_PATH, json=request)

    @contextmanager
    def stream(self, **request):
        with self.http.stream("POST", GENERATE_PATH, json=request) as reply:
            events = events_in(reply)
            assert next(events)["type"] == "started"
            yield events

    def failure(self):
        assert self.process.wait(60) == 1
        text = (self.folder / "termination-log").read_bytes()
        assert len(text) < 4096
        return Failure.from_termination_log(text.decode())


def events_in(reply):
    return map(json.loads, filter(None, reply.iter_lines()))


def starter(hub, tmp_path_factory):
    kernels = tmp_path_factory.getbasetemp() / "pod-kernels"

    @contextmanager
    def start(settings=None, *, is_standby=False, **variables):
        folder = tmp_path_factory.mktemp("pod")
        with bind("127.0.0.1", 0) as probe:
            port = probe.getsockname()[1]
        variables = {
            "settings": "" if is_standby else json.dumps({"model": "acme/tiny"} | (settings or {})),
            "pod_uid": UID,
            "public_key": SIGNER.public_key,
            "host": "127.0.0.1",
            "port": port,
            "cache_dir": folder / "cache",
            "termination_log": folder / "termination-log",
            "threads": 1,
        } | variables
        environment = {f"WAKEFUL_{name.upper()}": str(value) for name, value in variables.items()}
        environment |= {"HF_ENDPOINT": hub.url, "HF_TOKEN": "", "HOME": str(folder)}
        environment["WAKEFUL_KERNEL_CACHE_DIR"] = str(kernels)
        url, headers = f"http://127.0.0.1:{port}", SIGNER.headers(UID)
        with (
            python_process(["-m", "wakeful_runtime"], folder / "log", environment) as process,
            httpx2.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as client,
        ):
            yield Pod(process, folder, client)

    return start
