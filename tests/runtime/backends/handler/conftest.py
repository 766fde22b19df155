import asyncio

import pytest

from tests.runtime.backends.handler.harness import HandlerPod


@pytest.fixture
async def start(tmp_path):
    pods = []

    def start_pod(drain_seconds=60, **limits):
        pods.append(HandlerPod(tmp_path, drain_seconds, limits))
        return pods[-1]

    yield start_pod
    for pod in pods:
        pod.task.cancel()
        await asyncio.wait([pod.task])
