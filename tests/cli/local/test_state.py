import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from wakeful_api.resource.names import ENDPOINT_LABEL, EndpointKey
from wakeful_cli.errors import UserError
from wakeful_cli.local.state import StateDir, default_state_dir

CHAT = EndpointKey("default", "chat")


def pinned(commit):
    return {"metadata": CHAT._asdict(), "status": {"pins": {"a/b@main": commit}}}


def test_pins_last_until_the_endpoint_is_removed(tmp_path):
    StateDir(tmp_path, pytest.fail).put(pinned("abc"))
    restarted = StateDir(tmp_path, pytest.fail)
    assert restarted.status(CHAT)["pins"] == {"a/b@main": "abc"}
    restarted.drop(pinned("abc"))
    assert StateDir(tmp_path, pytest.fail).status(CHAT)["pins"] == {}


@pytest.mark.parametrize(
    "content",
    [b"", b"\xff{", b'{"version": 2, "pins": {}}', b'{"version": 1, "pins": {"a": "../b"}}'],
)
def test_a_damaged_file_is_reported_and_replaced(tmp_path, content):
    StateDir(tmp_path, pytest.fail).put(pinned("abc"))
    [file] = tmp_path.rglob("*.json")
    file.write_bytes(content)
    warnings = []
    state = StateDir(tmp_path, warnings.append)
    assert state.status(CHAT)["pins"] == {}
    state.put(pinned("def"))
    assert state.status(CHAT)["pins"] == {"a/b@main": "def"}
    assert [str(file) in warning for warning in warnings] == [True]


def test_writers_that_share_a_folder_never_leave_half_a_file(tmp_path):
    def write_and_read(letter):
        state = StateDir(tmp_path, pytest.fail)
        for length in range(1, 30):
            state.put(pinned(letter * length))
            assert len(set(state.status(CHAT)["pins"]["a/b@main"])) == 1

    with ThreadPoolExecutor() as pool:
        list(pool.map(write_and_read, "abc"))


def test_old_logs_go_unless_they_are_in_use(tmp_path):
    state = StateDir(tmp_path, pytest.fail)

    def open_log(number):
        labels = {ENDPOINT_LABEL: "chat"}
        log = state.open_log({"metadata": {**CHAT._asdict(), "name": number, "labels": labels}})
        os.utime(log.name, (number, number))
        return log

    with open_log(0):
        for number in range(1, 30):
            open_log(number).close()
    assert {int(file.stem) for file in state.logs_of(CHAT).iterdir()} == {0, *range(10, 30)}


def test_each_project_has_its_own_default_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    first = default_state_dir(["a/chat.yaml"])
    assert first.parent == tmp_path / "wakeful"
    assert first == default_state_dir([f"{tmp_path}/a/chat.yaml"])
    assert first != default_state_dir(["b/chat.yaml"])


def test_a_folder_is_locked_only_while_it_is_in_use(tmp_path):
    first, second = StateDir(tmp_path, pytest.fail), StateDir(tmp_path, pytest.fail)
    with first.locked(), pytest.raises(UserError, match="Another `wakeful up`"), second.locked():
        pass
    with second.locked():
        pass
