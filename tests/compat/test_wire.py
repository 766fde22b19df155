"""During an upgrade old pods meet new gateways, and new pods meet old ones."""

import json

import jsonschema
import pytest

from tests.compat.compare import breaks
from tests.compat.releases import each_release, load
from tests.compat.wire import adapter_for, schema_of, to_line
from wakeful_api.contract.signing import AssignmentVerifier, Verifier

pytestmark = each_release


@pytest.fixture
def wire(release):
    return load(release, "wire")


def test_a_released_line_is_read_without_loss(wire):
    for name, message in wire["messages"].items():
        schema = {"schema": schema_of(name)}
        assert list(breaks({"schema": message["schema"]}, schema, name)) == []
        for sample in message["samples"]:
            read = adapter_for(name).validate_json(sample["line"]).to_line()
            assert list(breaks(json.loads(sample["line"]), json.loads(read), name)) == []


def test_a_release_can_read_a_current_line(wire):
    for name, message in wire["messages"].items():
        for sample in message["samples"]:
            sent = json.loads(to_line(name, sample["fields"]))
            jsonschema.Draft202012Validator(message["schema"]).validate(sent)
            assert list(breaks(json.loads(sample["line"]), sent, name)) == []


def test_a_token_that_a_release_signed_is_accepted(wire):
    tokens, before_expiry = wire["tokens"], {"clock": lambda: 0}
    Verifier(tokens["public key"], "pod", **before_expiry).check(tokens["call"])
    verifier = AssignmentVerifier(tokens["public key"], "pod", **before_expiry)
    verifier.check(tokens["assignment"], b"{}")
