"""Drives the cluster as a user does: through kubectl."""

import json
import os
import re
import subprocess
import time
from contextlib import contextmanager

from tests.programs import program

IS_ROUTABLE = bool(os.environ.get("WAKEFUL_E2E_ROUTABLE"))
"""Whether this process can reach the addresses of Services and pods."""


class CommandFailed(AssertionError):
    pass


def run(*command, input=None, timeout=300):
    done = subprocess.run(command, input=input, capture_output=True, text=True, timeout=timeout)
    if done.returncode:
        raise CommandFailed(f"{' '.join(map(str, command))}\n{done.stdout}{done.stderr}")
    return done.stdout


def eventually(check, timeout=90):
    """Returns the first truthy result of `check`, which may also fail an assertion for a while."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = check()
            assert result, f"still {result!r} after {timeout} s"
            return result
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.4)


class Kubectl:
    def __init__(self, kubeconfig, namespace="default"):
        self.kubeconfig = kubeconfig
        self.namespace = namespace
        self.command = [program("kubectl"), "--kubeconfig", kubeconfig, "--namespace", namespace]

    def __call__(self, *arguments, input=None):
        return run(*self.command, *arguments, input=input)

    def within(self, namespace):
        return Kubectl(self.kubeconfig, namespace)

    def create_namespace(self, name, labels=None):
        metadata = {"name": name, "labels": labels or {}}
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        inside = self.within(name)
        eventually(lambda: inside.get("serviceaccount/default"))
        return inside

    def get(self, *arguments):
        found = json.loads(self("get", *arguments, "--output=json"))
        return found.get("items", found)

    def apply(self, *manifests):
        return self("apply", "--filename=-", input="\n".join(map(json.dumps, manifests)))

    def patch(self, target, changes, *flags):
        return self("patch", target, "--type=merge", "--patch", json.dumps(changes), *flags)

    @contextmanager
    def listening(self, *arguments):
        """Runs `port-forward` or `proxy`, and yields the URL at which it listens."""
        command = [*self.command, *arguments]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield "http://" + re.search(r"127\.0\.0\.1:\d+", process.stdout.readline())[0]
            finally:
                process.terminate()

    @contextmanager
    def reaching(self, target, port):
        """The URL of a Service or pod: its own address where that is routable, else a tunnel."""
        if IS_ROUTABLE:
            found = self.get(target)
            yield f"http://{found['spec'].get('clusterIP') or found['status']['podIP']}:{port}"
        else:
            with self.listening("port-forward", target, f":{port}") as url:
                yield url
