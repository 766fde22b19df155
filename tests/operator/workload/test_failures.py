import json

import pytest

from wakeful_operator.workload.failures import describe_exit


def logged(level, message):
    return json.dumps({"level": level, "message": message}) + "\n"


SERVED = logged("info", "POST '/wakeful/v1/generate' 200")
EXITS = {
    "killed at work": (137, SERVED * 2, "was killed (code 137)."),
    "the log's end begins inside a line": (137, SERVED[9:] + SERVED, "was killed (code 137)."),
    "an error before the last line": (
        1,
        logged("error", "No disk") + logged("INFO", "Stopping"),
        "exited with code 1: No disk.",
    ),
    "plain text": (
        139,
        f"{SERVED}Segmentation fault\n",
        "exited with code 139: Segmentation fault.",
    ),
    "text that ends like JSON": (1, "KeyError: {}\n", "exited with code 1: KeyError: {}."),
    "JSON that is no log line": (1, "[1]", "exited with code 1: [1]."),
    "nothing": (0, "", "exited with code 0."),
}


@pytest.mark.parametrize(("code", "log", "expected"), EXITS.values(), ids=EXITS)
def test_an_exit_quotes_only_what_may_be_its_cause(code, log, expected):
    assert describe_exit({"exitCode": code, "message": log}) == expected
