"""OpenAI's routes, each with and without `/v1`."""

from typing import Literal

from starlette.responses import Response

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.tokens import DetokenizeRequest
from wakeful_api.dialects.body import Body, Json
from wakeful_api.dialects.directory import Model
from wakeful_api.dialects.fanout import generate_all
from wakeful_api.dialects.openai import forwarding
from wakeful_api.dialects.openai.chat import ChatBody
from wakeful_api.dialects.openai.chat_replies import ChatReply, FunctionsReply, TextGenerationReply
from wakeful_api.dialects.openai.completion_replies import CompletionReply
from wakeful_api.dialects.openai.completions import CompletionBody, EngineCompletionBody, Prompt
from wakeful_api.dialects.openai.generation import ModelBody
from wakeful_api.dialects.openai.responses.reply import ResponseReply
from wakeful_api.dialects.openai.responses.request import STATELESS, ResponseBody
from wakeful_api.dialects.openai.vectors import EmbeddingBody, RerankBody
from wakeful_api.dialects.operations import Call, Handler, Operation
from wakeful_api.dialects.wire import json_response, own_names

_ENGINE = "/engines/{engine:path}"


async def chat(call: Call) -> Response:
    reply_type = TextGenerationReply if TextGenerationReply.is_wanted(call.document) else ChatReply
    body, model, extras = forwarding.read(call, ChatBody, _model)
    plan = body.plan(call.limits, model.adapter, extras)
    reply = (FunctionsReply if body.functions else reply_type)(model.name, body)
    return await reply.of(generate_all(model.backend, plan.requests, plan.field_names))


async def complete(call: Call) -> Response:
    is_to_engine = "engine" in call.request.path_params
    body_type = EngineCompletionBody if is_to_engine else CompletionBody
    body, model, extras = forwarding.read(call, body_type, _model)
    plan = body.plan(call.limits, model.adapter, extras)
    is_shown = body.echo or body.logprobs is not None
    with own_names(plan.field_names):
        prompts = [await _text_of(prompt, model) for prompt in body.prompt if is_shown]
    reply = CompletionReply(model.name, body, prompts)
    return await reply.of(generate_all(model.backend, plan.requests, plan.field_names))


async def respond(call: Call) -> Response:
    body = call.parse(ResponseBody)
    model = _model(call, body)
    request = body.to_request(call.limits, model.adapter)
    events = generate_all(model.backend, [request], body.field_names)
    reply = ResponseReply(model.name, body.settings())
    return reply.stream(events) if body.stream else await reply.whole(events)


async def embed(call: Call) -> Response:
    body, model, extras = forwarding.read(call, EmbeddingBody, _model)
    return await body.answer(model, extras)


async def rerank(call: Call) -> Response:
    body = call.parse(RerankBody)
    return await body.answer(call.model(body.model))


async def _recall(call: Call) -> Response:
    raise RequestError(ErrorCode.NOT_FOUND, f"There is no such response: {STATELESS}")


async def _list_models(call: Call) -> Response:
    return json_response({"object": "list", "data": [_describe(it) for it in call.caller.models()]})


async def _show_model(call: Call) -> Response:
    return json_response(_describe(call.model(call.request.path_params["name"])))


def _model(call: Call, body: ModelBody) -> Model:
    """Old code names an engine of OpenAI's own, so one that is unknown means the default."""
    if engine := call.request.path_params.get("engine"):
        return call.model(call.model_or_default(engine).name, body.adapter_id)
    return call.model(body.model, body.adapter_id)


async def _text_of(prompt: Prompt, model: Model) -> str:
    if isinstance(prompt, str):
        return prompt
    return (await model.backend.detokenize(DetokenizeRequest(tokens=prompt))).text


def _describe(model: Model) -> Json:
    return {"id": model.name, "object": "model", "created": model.created, "owned_by": "wakeful"}


def _route(
    path: str, handler: Handler, summary: str, body: type[Body] | None = None, *aliases: str
) -> Operation:
    method: Literal["GET", "POST"] = "POST" if body else "GET"
    return Operation(method, f"/v1{path}", handler, summary, body, (path, *aliases))


OPERATIONS = (
    _route("/chat/completions", chat, "Answer a chat", ChatBody),
    _route("/completions", complete, "Continue a prompt", CompletionBody),
    _route("/responses", respond, "Answer a conversation, and store nothing", ResponseBody),
    _route("/responses/{id:path}", _recall, "Always 404: responses are not stored"),
    _route("/embeddings", embed, "Embed texts", EmbeddingBody),
    _route("/rerank", rerank, "Rank documents", RerankBody, "/v2/rerank", "/v1/reranking"),
    _route("/models", _list_models, "List the models and their adapters"),
    _route("/models/{name:path}", _show_model, "Describe a model"),
    # A name may hold a slash, so the longer path comes first.
    _route(f"{_ENGINE}/chat/completions", chat, "Answer a chat, by engine", ChatBody),
    _route(
        f"{_ENGINE}/completions", complete, "Continue a prompt, by engine", EngineCompletionBody
    ),
    _route(f"{_ENGINE}/embeddings", embed, "Embed texts, by engine", EmbeddingBody),
)
