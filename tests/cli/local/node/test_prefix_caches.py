"""A prefix cache outlives `wakeful up`, but not its endpoint."""

import pytest

from tests.cli.local.helpers import connect
from tests.cli.samples import endpoint
from tests.runtime.processes import eventually

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:deprecated")]


def test_the_next_run_finds_it_and_it_goes_with_its_endpoint(start, tmp_path, tiny):
    manifest, cache = tmp_path / "chat.yaml", tmp_path / "cache"
    manifest.write_text(endpoint("chat", model=str(tiny), prefixCache={"persist": True}))

    def cached_tokens(up):
        reply = connect(up).completions.create(model="chat", prompt=[7] * 100, max_tokens=2)
        return reply.usage.prompt_tokens_details.cached_tokens

    arguments = "up", "-f", manifest, "--port", 0, "--standby", 0, "--state-dir", "state"
    up = start(*arguments, WAKEFUL_CACHE_DIR=str(cache))
    assert cached_tokens(up) == 0
    up.press_ctrl_c()
    assert up.process.wait(60) == 0
    up = start(*arguments, WAKEFUL_CACHE_DIR=str(cache))
    assert cached_tokens(up) == 96

    [folder] = cache.glob("models/prefix-cache@*")
    manifest.write_text("# nothing\n")
    eventually(lambda: not folder.exists())
    assert not (tmp_path / "state/default/chat/uid").exists()
