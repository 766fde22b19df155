"""The `openai` flavour: a template and some settings, in front of an outside API."""

from wakeful_api.contract.backend import Info
from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.generation import GenerateRequest
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.contract.signature import Signature
from wakeful_api.contract.vectors import Embeddings, EmbedRequest
from wakeful_api.resource.status import Task
from wakeful_runtime.backends.external.access import ApiAccess
from wakeful_runtime.backends.external.replica import ExternalReplica
from wakeful_runtime.backends.mlflow.fields import FOR_WEIGHTS, refuse_fields
from wakeful_runtime.backends.mlflow.template import ChatTemplate, PromptTemplate
from wakeful_runtime.model_store.mlmodel import OPENAI_DATA, RegisteredModel

_CHAT, _COMPLETIONS, _EMBEDDINGS = "chat.completions", "completions", "embeddings"
# These steer MLflow's own client, or ask for more than the one answer that a row gets.
_NOT_FOR_THE_API = {
    *("model", "task", "messages", "prompt", "n", "stream"),
    *("max_retries", "timeout", "batch_size", "engine", "deployment_id"),
    *("api_base", "api_key", "api_type", "api_version", "organization"),
}


class MlflowOpenaiBackend(ExternalReplica):
    def __init__(self, settings: RuntimeSettings, registered: RegisteredModel) -> None:
        refuse_fields(settings, (*FOR_WEIGHTS, "gpus"), "calls an outside API")
        logged = registered.read(OPENAI_DATA)
        self._registered, self._task, model = registered, logged.get("task"), logged.get("model")
        if self._task not in (_CHAT, _COMPLETIONS, _EMBEDDINGS) or not isinstance(model, str):
            raise registered.unsupported(
                f"has the task {self._task}. Log a model with {_CHAT}, {_COMPLETIONS} or"
                f" {_EMBEDDINGS}"
            )
        try:
            self._template = (
                ChatTemplate(logged.get("messages") or [])
                if self._task == _CHAT
                else PromptTemplate(logged.get("prompt") or "{prompt}")
            )
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise registered.unsupported(
                "has a template that cannot be filled with text. Log it with holes like {column},"
                " and with every other brace doubled"
            ) from error
        declared = registered.params
        self._declared = {at: it for at, it in declared.items() if at not in _NOT_FOR_THE_API}
        params = {
            name: value
            for name, value in (logged | declared).items()
            if name not in _NOT_FOR_THE_API and value is not None
        }
        external = settings.external
        access = ApiAccess.of(external) if external else ApiAccess.as_mlflow_would(model)
        super().__init__(settings, access, model, params)

    def _describe(self) -> Info:
        info, registered = super()._describe(), self._registered
        task = Task.EMBED if self._task == _EMBEDDINGS else Task.GENERATE
        own = None if self._settings.prompt else Signature(columns=self._template.columns)
        signature = info.signature or own
        return info.model_copy(
            update={
                "model": info.model.model_copy(update={"commit": registered.commit, "task": task}),
                "pins": {registered.model: registered.commit},
                "signature": signature and signature.model_copy(update={"params": self._declared}),
                "chat_template": "" if self._task == _CHAT else None,
            }
        )

    def _wrapped(self, request: GenerateRequest) -> GenerateRequest:
        if self._task == _EMBEDDINGS:
            raise self._logged_for_other("generate text")
        if self._settings.prompt:
            request = super()._wrapped(request).model_copy(update={"columns": {}})
        if self._task == _COMPLETIONS and request.messages:
            raise self._logged_for_other("answer a chat")
        return self._template.apply(request)

    async def _embed(self, request: EmbedRequest) -> Embeddings:
        if self._task != _EMBEDDINGS:
            raise self._logged_for_other("embed text")
        return await super()._embed(request)

    def _logged_for_other(self, deed: str) -> RequestError:
        message = f"{self._registered.model} was logged for {self._task}, and cannot {deed}."
        return RequestError(ErrorCode.NOT_SUPPORTED, message)
