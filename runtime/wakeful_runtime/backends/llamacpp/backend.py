"""A replica of llama.cpp."""

from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, Any

from wakeful_api.contract.backend import Info
from wakeful_api.contract.errors import FatalError, RequestError
from wakeful_api.contract.generation import Event, GenerateRequest
from wakeful_api.contract.tokens import Detokenized, DetokenizeRequest, Tokenized, TokenizeRequest
from wakeful_api.contract.vectors import Embeddings, EmbedRequest, Ranking, RerankRequest
from wakeful_api.resource.engines import Engine
from wakeful_runtime.backends.llamacpp import arguments
from wakeful_runtime.backends.llamacpp.checkpoint import GgufFiles
from wakeful_runtime.backends.llamacpp.logs import cause_in, shortfall_in
from wakeful_runtime.backends.servers.backend import LOOPBACK, ServerAddress, ServerBackend
from wakeful_runtime.backends.servers.process import LaunchSpec, ServerExit

if TYPE_CHECKING:
    from wakeful_runtime.backends.llamacpp.running import RunningGguf

_LAST_LINES = 60
_QUIET = {"LLAMA_LOG_COLORS": "off", "GGML_NO_BACKTRACE": "1"}
_UNSET = [f"LLAMA_ARG_{each}" for each in ("API_PREFIX", "HF_REPO", "HF_FILE", "MODEL_URL")]


class LlamacppBackend(ServerBackend):
    ENGINE = Engine.LLAMACPP
    HOW_TO_GET = (
        "GGUF models run in llama.cpp: install it with `brew install llama.cpp` or"
        " `conda install -c conda-forge llama.cpp`, or from"
        " https://github.com/ggml-org/llama.cpp/releases. In a cluster, name one of its server"
        " images."
    )
    # A thread writes its log, and on a busy machine it may exit before the cause is out.
    STARTS = 4
    _model: "RunningGguf"

    def _prepare(self, address: ServerAddress) -> LaunchSpec:
        given = arguments.check(self._settings)
        if self._settings.chat_template:
            from wakeful_runtime.processing.renderers.chat_template import check_template

            check_template(self._settings.chat_template)
        self._files = GgufFiles.fetch(self._store, self._settings)
        self._plan = arguments.plan(self._settings, given, self._files, self._tuning)
        return LaunchSpec(
            [*self._plan.arguments, "--host", LOOPBACK, "--port", str(address.port)],
            dict.fromkeys(_UNSET, "") | _QUIET | {"LLAMA_API_KEY": address.key},
        )

    def _prepare_meanwhile(self) -> None:
        import wakeful_runtime.backends.llamacpp.running  # noqa: F401

    async def _describe(self) -> Info:
        from wakeful_runtime.backends.llamacpp.running import RunningGguf

        model = RunningGguf(self._client, self._settings, self._files, self._plan, self._limits)
        await model.open(self._store.pins, self.metrics)
        # Last, so that its log has caught up.
        if shortfall := shortfall_in(list(self._server.lines), self._settings):
            raise shortfall
        self._model = model
        return model.info

    def _explain(self, ending: ServerExit) -> FatalError | None:
        return cause_in(ending.lines[-_LAST_LINES:])

    def _refusal(self, status: int, said: Any) -> RequestError:
        from wakeful_runtime.backends.llamacpp.completions import CacheFull

        is_full = "Context size has been exceeded" in str(said)
        return CacheFull() if is_full else super()._refusal(status, said)

    def _generate(self, request: GenerateRequest) -> AsyncGenerator[Event, None]:
        return self._model.generate(request)

    async def _embed(self, request: EmbedRequest) -> Embeddings:
        return await self._model.embed(request)

    async def _rerank(self, request: RerankRequest) -> Ranking:
        return await self._model.rerank(request)

    async def _tokenize(self, request: TokenizeRequest) -> Tokenized:
        return await self._model.prompts.tokenize(request)

    async def _detokenize(self, request: DetokenizeRequest) -> Detokenized:
        return await self._model.prompts.detokenize(request)
