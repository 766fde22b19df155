"""MLflow's `openai` flavor: a prompt template and some parameters in front of an external API."""

from wakeful_api.contract.backend import Info
from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.generation import GenerateRequest
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.contract.signature import Signature
from wakeful_api.contract.vectors import Embeddings, EmbedRequest
from wakeful_api.resource.status import Task
from wakeful_runtime.backends.external.access import ApiAccess
from wakeful_runtime.backends.external.backend import ExternalBackend
from wakeful_runtime.backends.mlflow.template import ChatTemplate, PromptTemplate
from wakeful_runtime.backends.validation import ENGINE_FIELDS, reject_fields
from wakeful_runtime.model_store.mlmodel import OPENAI_DATA, RegisteredModel

_CHAT, _COMPLETIONS, _EMBEDDINGS = "chat.completions", "completions", "embeddings"
# These configure MLflow's own client, or ask for more than one completion per row.
_CLIENT_ONLY_PARAMS = {
    *("model", "task", "messages", "prompt", "n", "stream"),
    *("max_retries", "timeout", "batch_size", "engine", "deployment_id"),
    *("api_base", "api_key", "api_type", "api_version", "organization"),
}


class MlflowOpenaiBackend(ExternalBackend):
    def __init__(self, settings: RuntimeSettings, registered: RegisteredModel) -> None:
        reject_fields(settings, (*ENGINE_FIELDS, "gpus"), because="calls an external API")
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
                "has a template that cannot be filled with text. Log it with fields like {column},"
                " and with every other brace doubled"
            ) from error
        declared = registered.params
        self._declared = {
            name: value for name, value in declared.items() if name not in _CLIENT_ONLY_PARAMS
        }
        params = {
            name: value
            for name, value in (logged | declared).items()
            if name not in _CLIENT_ONLY_PARAMS and value is not None
        }
        external = settings.external
        access = ApiAccess.of(external) if external else ApiAccess.as_mlflow_would(model)
        super().__init__(settings, access, model, params)

    def _describe(self) -> Info:
        info, registered = super()._describe(), self._registered
        task = Task.EMBED if self._task == _EMBEDDINGS else Task.GENERATE
        from_template = None if self._settings.prompt else Signature(columns=self._template.columns)
        signature = info.signature or from_template
        return info.model_copy(
            update={
                "model": info.model.model_copy(update={"commit": registered.commit, "task": task}),
                "pins": {registered.model: registered.commit},
                "signature": signature and signature.model_copy(update={"params": self._declared}),
                "chat_template": "" if self._task == _CHAT else None,
            }
        )

    def _apply_prompt(self, request: GenerateRequest) -> GenerateRequest:
        if self._task == _EMBEDDINGS:
            raise self._wrong_task("generate text")
        if self._settings.prompt:
            request = super()._apply_prompt(request).model_copy(update={"columns": {}})
        if self._task == _COMPLETIONS and request.messages:
            raise self._wrong_task("answer a chat")
        return self._template.apply(request)

    async def _embed(self, request: EmbedRequest) -> Embeddings:
        if self._task != _EMBEDDINGS:
            raise self._wrong_task("embed text")
        return await super()._embed(request)

    def _wrong_task(self, action: str) -> RequestError:
        message = f"{self._registered.model} was logged for {self._task}, and cannot {action}."
        return RequestError(ErrorCode.NOT_SUPPORTED, message)
