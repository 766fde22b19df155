"""MLflow's `transformers` flavor, which runs on the built-in engine."""

import logging
from collections.abc import AsyncGenerator, Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from wakeful_api.contract.backend import Info
from wakeful_api.contract.generation import Event, GenerateRequest
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.contract.signature import Signature
from wakeful_api.contract.vectors import Embeddings, EmbedRequest
from wakeful_api.resource.running import Adapter, Defaults
from wakeful_runtime.backends.builtin.backend import BuiltinBackend
from wakeful_runtime.backends.mlflow.template import ChatTemplate, PromptTemplate
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.model_store.mlflow_transformers import ADAPTER_KEY, FLAVOR
from wakeful_runtime.model_store.mlmodel import NAME_AN_IMAGE, Json, RegisteredModel
from wakeful_runtime.model_store.store import ModelStore

logger = logging.getLogger(__name__)

_TASKS = ("text-generation", "text2text-generation", "feature-extraction")
_BUNDLED_ADAPTER = "mlflow-peft"

RequestT = TypeVar("RequestT", GenerateRequest, EmbedRequest)


class MlflowTransformersBackend(BuiltinBackend):
    def __init__(
        self,
        settings: RuntimeSettings,
        cache: ModelCache,
        *,
        pins: Mapping[str, str],
        **options: Any,
    ) -> None:
        """Blocks on the registry, unless the pinned version is cached."""
        store = ModelStore(cache, pins)
        registered = store.remote.describe(settings.model)
        if (flavor := registered.flavors.get(FLAVOR)) is None:
            raise registered.unsupported(f"is not of the {FLAVOR} flavour. Run it with wakeful up")
        metadata = registered.read().get("metadata") or {}
        if (task := flavor.get("task")) not in _TASKS:
            raise registered.unsupported(
                f"is a {task} pipeline, which the engine lacks. {NAME_AN_IMAGE}"
            )
        text = metadata.get("prompt_template")
        is_chat = flavor.get("inference_task") == "llm/v1/chat" and not text
        try:
            self._template = ChatTemplate([]) if is_chat else PromptTemplate(text or "{prompt}")
        except (ValueError, TypeError) as error:
            raise registered.unsupported(
                "has a prompt_template that cannot be filled. Log it with the one field {prompt}"
            ) from error
        self._has_adapter = bool(flavor.get(ADAPTER_KEY))
        bundled = Adapter(name=_BUNDLED_ADAPTER, model=settings.model)
        changes = {
            "adapters": [*settings.adapters, bundled] if self._has_adapter else settings.adapters,
            "defaults": _merge_defaults(registered, settings.defaults),
        }
        settings = settings.model_copy(update=changes)
        super().__init__(settings, cache, pins={**pins, **store.pins}, **options)

    def _mark_ready(self, info: Info) -> bool:
        changes = {
            "signature": info.signature
            if self._settings.prompt
            else Signature(columns=self._template.columns),
            # Versions that refer to the same weights may differ in their templates.
            "fingerprint": f"{info.fingerprint}-{info.model.commit}",
        }
        return super()._mark_ready(info.model_copy(update=changes))

    def _with_adapters(self, info: Info) -> Info:
        info = super()._with_adapters(info)
        names = [name for name in info.adapters if name != _BUNDLED_ADAPTER]
        return info.model_copy(update={"adapters": names})

    def _generate(self, request: GenerateRequest) -> AsyncGenerator[Event, None]:
        if not self._settings.prompt:
            request = self._template.apply(request)
        return super()._generate(self._with_adapter(request))

    async def _embed(self, request: EmbedRequest) -> Embeddings:
        return await super()._embed(self._with_adapter(request))

    def _with_adapter(self, request: RequestT) -> RequestT:
        if request.adapter or not self._has_adapter:
            return request
        return request.model_copy(update={"adapter": _BUNDLED_ADAPTER})


def _merge_defaults(registered: RegisteredModel, spec: Defaults) -> Defaults:
    """The spec's defaults win over the signature's, and those over `model_config`."""
    configured = registered.flavors.get("python_function", {}).get("config") or {}
    logged: Json = {
        name: value for name, value in (configured | registered.params).items() if value is not None
    }
    if "max_new_tokens" in logged:
        logged["max_tokens"] = logged.pop("max_new_tokens")
    if logged.pop("do_sample", None) is False:
        logged["temperature"] = 0
    fields: Json = {}
    for name, value in logged.items():
        try:
            fields |= Defaults.model_validate({name: value}, extra="forbid").model_dump(
                exclude_none=True
            )
        except ValidationError:
            logger.warning("%s was logged with %s, which is not used.", registered.model, name)
    return Defaults(**fields | spec.model_dump(exclude_none=True))
