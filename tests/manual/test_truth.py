"""The manual's lists of reasons, errors, fields, limits and flags match the code."""

import re

import pytest
import typer

from tests.manual.pages import DOCS, rows
from tests.programs import ROOT
from wakeful_api.contract.errors import ErrorCode
from wakeful_api.contract.limits import Limits
from wakeful_api.dialects.llamacpp.requests import GenerationBody
from wakeful_api.dialects.openai.chat import ChatBody
from wakeful_api.resource.status import FailureReason
from wakeful_cli.main import app
from wakeful_cli.serve.flags import GROUPS
from wakeful_gateway.settings import GatewaySettings
from wakeful_operator.workload.health import WaitReason

SETTINGS = {
    f"WAKEFUL_{name.upper()}": field.default
    for settings in (Limits, GatewaySettings)
    for name, field in settings.model_fields.items()
}


def listed(page, column):
    """Returns the names in backticks in one column of the page's tables."""
    cells = (row[column] for row in rows(ROOT / "docs" / page) if len(row) > column)
    return {word for cell in cells for word in re.findall(r"`([\w-]+)", cell)}


def test_every_reason_has_its_fix():
    assert {*FailureReason, *WaitReason} - listed("operate/troubleshooting.md", 0) == set()


def test_every_error_has_its_cause():
    assert set(ErrorCode) - listed("call/apis.md", 1) == set()


@pytest.mark.parametrize("body", [ChatBody, GenerationBody], ids=["openai", "llamacpp"])
def test_unsupported_fields_are_listed_as_ignored_or_rejected(body):
    def fields(*labels):
        cells = (row[1] for row in rows(ROOT / "docs/call/apis.md") if row[0].startswith(labels))
        return {word for cell in cells for word in re.findall(r"`([\w.]+)`", cell)}

    assert set(body.ignored) - fields("Ignored") == set()
    assert set(body.refused) - fields("Rejected", "Other samplers") == set()
    assert fields("Ignored") & set(body.refused) == set()


def test_every_limit_is_listed():
    limits = {name for name in SETTINGS if name.startswith("WAKEFUL_MAX_")}
    assert limits - listed("reference/limits.md", 0) == set()


def test_the_defaults_are_those_of_the_code():
    stated = [
        (name, value)
        for page in DOCS
        for names, values, *_ in rows(page)
        if re.fullmatch(r"[\d, ]+", values)
        for name, value in zip(re.findall(r"`(\w+)`", names), values.split(", "), strict=False)
        if name in SETTINGS
    ]
    assert len(stated) > 40
    assert [(name, value) for name, value in stated if float(value) != SETTINGS[name]] == []


@pytest.mark.parametrize("name", ["up", "render", "chat", "status"])
def test_every_option_of_a_command_is_described(name):
    text = (ROOT / "docs/start/commands.md").read_text()
    options = [each.opts for each in typer.main.get_command(app).commands[name].params]
    flags = [spellings for spellings in options if spellings[0].startswith("-")]
    assert flags
    assert [each for each in flags if set(each).isdisjoint(re.findall(r"-[\w-]+", text))] == []


def test_every_option_that_is_described_exists():
    commands = typer.main.get_command(app).commands.values()
    known = {flag for command in commands for each in command.params for flag in each.opts}
    known |= {name for group in GROUPS.values() for flag in group for name in flag.names}
    assert {
        each for each in listed("start/commands.md", 0) if each.startswith("-")
    } - known == set()
