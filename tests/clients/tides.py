"""A gateway whose model holds one conversation about tides, with a call of each kind of tool."""

from contextlib import contextmanager

from tests.cli.samples import endpoint
from tests.clients.servers import Gateway, running_command
from tests.scripted_model import after, tool_call, write_scripted_model

QUESTION, RESULT, ANSWER = "When is high tide?", "14:05", "At five past two."
THOUGHT = "Ask."
FOLLOW_UP, LAST_ANSWER = "Thanks!", "Enjoy."
ORDER, NOTE = "Write it down.", 'TIDE\n+ "high" \\ 14:05\n'
# On Anthropic's API, a model thinks only on request.
_NO_THINKING = "<think></think>"
_SCRIPT = {
    after(QUESTION): f"<think>{THOUGHT}</think>{tool_call('tide', port='Oban')}",
    after(RESULT): ANSWER,
    after(FOLLOW_UP): LAST_ANSWER,
    after(ORDER): tool_call("log__note", input=NOTE),
    after(QUESTION) + _NO_THINKING: tool_call("tide", port="Oban"),
    after(RESULT) + _NO_THINKING: ANSWER,
    after(FOLLOW_UP) + _NO_THINKING: LAST_ANSWER,
}


@contextmanager
def tides_gateway(folder):
    model = write_scripted_model(folder / "model", _SCRIPT)
    manifest = folder / "chat.yaml"
    manifest.write_text(endpoint("chat", model=str(model), defaults={"temperature": 0}))
    with running_command(folder, "up", "-f", manifest) as command:
        url = command.expect(r"Gateway: +(\S+)/v1")[1]
        command.expect("chat: Ready")
        yield Gateway(url, "chat", command)
