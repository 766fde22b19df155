"""An InferenceEndpoint, seen from outside."""

import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.e2e.kubectl import eventually
from tests.e2e.mirror import TINY_MODEL


def manifest(name, **spec):
    return {
        "apiVersion": "wakeful.dev/v1alpha1",
        "kind": "InferenceEndpoint",
        "metadata": {"name": name},
        "spec": {"model": TINY_MODEL, **spec},
    }


def route(endpoint, weight):
    return {"endpoint": endpoint, "weight": weight}


class Endpoint:
    def __init__(self, kubectl, name):
        self.kubectl = kubectl
        self.name = name
        self.model = f"{name}.{kubectl.namespace}"
        self._selector = f"--selector=wakeful.dev/endpoint={name}"

    @classmethod
    def create(cls, kubectl, name="tiny", /, **spec):
        kubectl.apply(manifest(name, **spec))
        return cls(kubectl, name)

    def change(self, **spec):
        self.kubectl.patch(f"iep/{self.name}", {"spec": spec})

    def status(self):
        """Fails an assertion until the status describes the latest spec."""
        found = self.kubectl.get(f"iep/{self.name}")
        assert found.get("status", {}).get("observedGeneration") == found["metadata"]["generation"]
        return found["status"]

    def reaches(self, phase, **fields):
        def check():
            status = self.status()
            assert status == status | {"phase": phase, **fields}
            return status

        return eventually(check, timeout=150)

    def reports(self, kind, reason):
        def check():
            [condition] = [each for each in self.status()["conditions"] if each["type"] == kind]
            assert condition["reason"] == reason, condition
            return condition

        return eventually(check, timeout=150)

    def rolls_out(self):
        """Waits until the latest revision serves and is the only one."""
        latest = eventually(self.status)["latestRevision"]
        status = self.reaches("Ready", servingRevision=latest)
        eventually(lambda: len(self.deployments()) == 1)
        return status

    def falls_asleep(self):
        self.reaches("Sleeping")
        eventually(lambda: not self.pods())

    def pods(self):
        return self.kubectl.get("pods", self._selector)

    def deployments(self):
        return self.kubectl.get("deployments", self._selector)

    @contextmanager
    def history(self):
        """Yields a list that, once the block has ended, holds every status there was in it."""
        command = [*self.kubectl.command, "get", f"iep/{self.name}", "--watch"]
        command.append('--output=jsonpath={.status}{"\\n"}')
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
            statuses = [json.loads(watch.stdout.readline())]
            reader = threading.Thread(target=statuses.extend, args=[map(json.loads, watch.stdout)])
            reader.start()
            try:
                yield statuses
            finally:
                watch.terminate()
                reader.join()

    def event_reasons(self):
        selector = f"involvedObject.kind=InferenceEndpoint,involvedObject.name={self.name}"
        return [each["reason"] for each in self.kubectl.get("events", "--field-selector", selector)]

    def complete(self, client, tokens=8, **options):
        return client.completions.create(
            model=self.model,
            prompt="Once",
            max_tokens=tokens,
            temperature=0,
            extra_body={"ignore_eos": True},
            **options,
        )

    def answer(self, client):
        reply = self.complete(client)
        assert reply.usage.completion_tokens == 8
        return reply.choices[0].text

    @contextmanager
    def under_traffic(self, client):
        """Asks five times a second while the block runs, and fails if any request does."""
        stop = threading.Event()

        def ask():
            for _ in range(2000):
                self.answer(client)
                if stop.wait(0.2):
                    return

        with ThreadPoolExecutor(1) as pool:
            asking = pool.submit(ask)
            try:
                yield
            finally:
                stop.set()
            asking.result()
