import pytest

from wakeful_api.contract.chat import Image
from wakeful_api.contract.errors import RequestError
from wakeful_api.contract.generation import GenerateRequest
from wakeful_runtime.backends.mlflow.template import ChatTemplate, PromptTemplate

SYSTEM = {"role": "system", "content": "あなたは詩人です。"}


def user(content):
    return {"role": "user", "content": content}


def row(**columns):
    return GenerateRequest(messages=[], columns=columns)


def said(request):
    return [(each.role, each.content) for each in request.messages]


@pytest.mark.parametrize("text", ["{a}", '{{"k": "{a}"}}', "{{a}} {a} {a}", "{a!r:>9} {b c}"])
@pytest.mark.parametrize("cell", ["x", "{a}", "{0} {{ } {a.__class__}", ""])
def test_a_row_fills_a_template_as_str_format_does(text, cell):
    values = {"a": cell, "b c": "{a}"}
    assert PromptTemplate(text).apply(row(**values)).prompt == text.format(**values)
    assert said(ChatTemplate([user(text)]).apply(row(**values))) == [
        ("user", text.format(**values))
    ]


def test_a_chat_without_fields_gains_a_question():
    template = ChatTemplate([SYSTEM])
    assert template.columns == ["content"]
    assert said(template.apply(row(content="Hi"))) == [
        ("system", SYSTEM["content"]),
        ("user", "Hi"),
    ]


def test_a_chats_last_question_fills_the_only_field():
    chat = GenerateRequest(messages=[user("1"), {"role": "assistant", "content": "2"}, user("3")])
    filled = ChatTemplate([SYSTEM, user("<{q}>")]).apply(chat)
    assert [content for _, content in said(filled)] == [SYSTEM["content"], "1", "2", "<3>"]


def test_a_cell_may_be_an_image():
    parts = [{"type": "text", "text": "What?"}, {"type": "image_url", "image_url": {"url": "{at}"}}]
    [message] = ChatTemplate([user(parts)]).apply(row(at="https://a.example/b")).messages
    assert message.content[-1] == Image(url="https://a.example/b")


def test_a_missing_column_is_named():
    with pytest.raises(RequestError, match="a value for mood"):
        ChatTemplate([user("{topic} {mood}")]).apply(row(topic="sea"))
