"""An external API that says what a test tells it to, faults above all."""

import asyncio
import json
from contextlib import asynccontextmanager

from aiohttp import web

KEY = "sk-a-key-that-callers-never-see"
DONE = b"data: [DONE]\n\n"
USAGE = {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}


def chunk(text=None, finish=None, **delta):
    return {"choices": [{"delta": {"content": text, **delta}, "finish_reason": finish}]}


def stream(*events, then="end"):
    """`then` is `end`, `cut`, or `hang` until the caller leaves."""

    async def answer(api, request):
        reply = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await reply.prepare(request)
        for each in events:
            is_raw = isinstance(each, bytes)
            await reply.write(each if is_raw else f"data: {json.dumps(each)}\n\n".encode())
        if then == "cut":
            request.transport.close()
        elif then == "hang":
            try:
                await asyncio.Event().wait()
            finally:
                api.was_left.set()
        return reply

    return answer


def whole(document, status=200, **headers):
    async def answer(api, request):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return web.json_response(document, status=status, headers=named)

    return answer


def refusal(status, message="No.", *, code=None, param=None, **headers):
    return whole({"error": {"message": message, "code": code, "param": param}}, status, **headers)


HELLO = stream(
    chunk("", role="assistant"), chunk("Hel"), chunk("lo"), chunk(finish="stop"), USAGE, DONE
)


class Api:
    def __init__(self):
        self.answers = []
        """One for each call to come, and then `HELLO`."""
        self.requests, self.bodies, self.times = [], [], []
        self.was_left = asyncio.Event()

    async def _handle(self, request):
        self.requests.append(request)
        self.bodies.append(await request.json() if request.body_exists else None)
        self.times.append(asyncio.get_running_loop().time())
        return await (self.answers.pop(0) if self.answers else HELLO)(self, request)

    @classmethod
    @asynccontextmanager
    async def start(cls):
        api = cls()
        runner = web.ServerRunner(
            web.Server(api._handle, handler_cancellation=True), shutdown_timeout=0.1
        )
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        api.url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
        try:
            yield api
        finally:
            await runner.cleanup()


@asynccontextmanager
async def opened(replica):
    """The replica once it is ready."""
    stop = asyncio.Event()
    life = asyncio.create_task(replica.run(stop, drain_seconds=0))
    while replica.state.info is None:
        await asyncio.wait([life], timeout=0.002)
        if life.done():
            await life
    try:
        yield replica
    finally:
        stop.set()
        await life
