"""Downloads a model through a proxy that cuts its connections and kills its process."""

import os
import random
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from tests.hub import Hub
from wakeful_runtime.model_store.cache import written_bytes

EVENTS = ("cut", "cut", "kill", "cut", "cut", "kill", "cut")
WEIGHT_BYTES = 96 * 2**20
_FETCH = """
import pathlib, sys
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.model_store.store import ModelStore
print(ModelStore(ModelCache(pathlib.Path(sys.argv[1])), {}).fetch(sys.argv[2], None).folder)
"""


class Proxy(socketserver.ThreadingTCPServer):
    """Relays TCP to a server on loopback, and passes what that sends through `on_data`."""

    daemon_threads, request_queue_size = True, 64

    def __init__(self, upstream_url: str, on_data=lambda data: data):
        super().__init__(("127.0.0.1", 0), None)
        self.url, self.sent_bytes = f"http://127.0.0.1:{self.server_address[1]}", 0
        self._upstream, self._on_data = ("127.0.0.1", urlsplit(upstream_url).port), on_data
        self._lock, self._clients = threading.Lock(), set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.cut()
        self.server_close()

    def cut(self):
        for client in list(self._clients):
            self._clients.discard(client)
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def finish_request(self, client, _):
        self._clients.add(client)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**17)
        with socket.create_connection(self._upstream) as server, suppress(OSError):
            threading.Thread(target=_relay, args=(client, server), daemon=True).start()
            while data := server.recv(2**16):
                with self._lock:
                    if client not in self._clients:
                        return
                    self.sent_bytes += len(data)
                    data = self._on_data(data)
                client.sendall(data)


def _relay(source, target):
    with suppress(OSError):
        while data := source.recv(2**16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


@dataclass
class Outcome:
    folder: Path
    fetched_bytes: int
    events: list[str]


def write_model(folder: Path, weight_bytes: int = WEIGHT_BYTES) -> Path:
    folder.mkdir(parents=True)
    (folder / "config.json").write_text("{}")
    (folder / "model.safetensors").write_bytes(random.Random(0).randbytes(weight_bytes))
    return folder


def download_with_interruptions(
    model: str, cache: Path, environment: dict[str, str], url_variable: str
) -> Outcome:
    """Spreads `EVENTS` over `WEIGHT_BYTES`. The server is at `environment[url_variable]`."""
    events, process = [], None

    def interrupt(data):
        due = proxy.sent_bytes * (len(EVENTS) + 1) // WEIGHT_BYTES
        if len(events) < min(due, len(EVENTS)):
            events.append(event := EVENTS[len(events)])
            if event == "kill":
                _wait_until_read(cache)
                process.kill()
            proxy.cut()
        return data

    with Proxy(environment[url_variable], interrupt) as proxy:
        for _ in range(EVENTS.count("kill") + 1):
            process = subprocess.Popen(
                [sys.executable, "-c", _FETCH, cache, model],
                env=os.environ | environment | {url_variable: proxy.url},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            output, log = process.communicate()
        assert process.returncode == 0, log
    return Outcome(Path(output.strip()), proxy.sent_bytes, events)


def _wait_until_read(cache: Path) -> None:
    """Loopback outruns the reader, as no network does, and fills its sockets with megabytes."""
    before = None
    while before != (before := written_bytes(cache)):
        time.sleep(0.25)


def hub_environment(hub: Hub) -> dict[str, str]:
    return {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}


def fetched_share(scratch: Path) -> float:
    """The bytes that an interrupted download from a Hub fetches, over those of its model."""
    with Hub({"acme/large": write_model(scratch / "source")}) as hub:
        environment = hub_environment(hub)
        outcome = download_with_interruptions(
            "acme/large", scratch / "cache", environment, "HF_ENDPOINT"
        )
    return outcome.fetched_bytes / WEIGHT_BYTES
