"""Holds a tool that is not strict to less of its schema, if the compiler refuses all of it."""

import json
from dataclasses import replace

from wakeful_runtime.processing.structured_output.grammar import GrammarSpec
from wakeful_runtime.processing.structured_output.lenient_schema import outline, well_formed
from wakeful_runtime.processing.tool_parsers.formats import ToolSchema


def loosened(spec: GrammarSpec, tool_name: str | None) -> GrammarSpec | None:
    """Loosens the named tool, or else every tool, by a step. Returns None if there is none left."""
    if (calls := spec.answer.calls) is None:
        return None
    tools = tuple(
        tool if tool.is_strict or tool_name not in (None, tool.name) else _loosened(tool)
        for tool in calls.tools
    )
    answer = replace(spec.answer, calls=replace(calls, tools=tools))
    return None if tools == calls.tools else replace(spec, answer=answer)


def _loosened(tool: ToolSchema) -> ToolSchema:
    """Patterns go first, since each dialect of regular expressions has its own syntax."""
    given = json.loads(tool.schema)
    looser = well_formed(given, keeps_patterns=False)
    if looser == well_formed(given):
        looser = outline(looser)
    return tool if looser == given else replace(tool, schema=json.dumps(looser, ensure_ascii=False))
