"""A custom tool of the Responses API, with a grammar, in each family's own format."""

import pytest

from tests.api.dialects.responses.helpers import EDIT
from tests.runtime.processing.families import NAMES
from tests.runtime.processing.tool_parsers.speaker import GRAMMARS, calls_of
from wakeful_api.dialects.openai.responses.tools import CustomTool

PATCH = 'BEGIN\n* a "b".py\n+\tif x < 1: y = "\\é"\nEND'


@pytest.mark.parametrize("family", NAMES)
def test_the_grammar_allows_its_own_text_and_no_other(speaker_of, family):
    speaker, tool = speaker_of(family), CustomTool.model_validate(EDIT).to_function().to_tool()
    good, bad = (("edit", {"input": text}) for text in (PATCH, PATCH.replace("+", "?")))
    for grammar in GRAMMARS:
        assert calls_of(speaker.say(speaker.rendering_of(good), grammar, tools=[tool])) == [good]
        assert speaker.say(speaker.rendering_of(bad), grammar, tools=[tool]) is None
