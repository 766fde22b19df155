"""The formats that cannot be learned from a chat template, because it does not show them whole."""

from collections.abc import Container
from dataclasses import replace

from wakeful_runtime.processing.tool_parsers.formats import (
    CALL_ID,
    PYTHON,
    KeyedArguments,
    ReasoningFormat,
    TextFormat,
    ToolCallFormat,
)

_NAME, _ARGUMENTS = '{"name": "', ('", "arguments": ',)

FALLBACK = ToolCallFormat(
    "generic", ("<tool_call>",), _NAME, _ARGUMENTS, ("}",), f"\n{_NAME}", opener_is_optional=True
)
"""The format that the prompt teaches to a model that has none of its own."""

_PYTHON_TAG, _PYTHON_START, _PYTHON_END = "<|python_tag|>", "<|python_start|>", "<|python_end|>"
_TYPED_NAME = '{"type": "function", "name": "'


def as_llama_writes(fmt: ToolCallFormat, tokens: Container[str]) -> ToolCallFormat:
    """Adds what Llama's models write but their templates do not. Other formats stay as they are."""
    if fmt.openers == (_PYTHON_START,) and fmt.before_name == _PYTHON_END + _NAME:
        # Llama 4's template puts the calls after this pair of tags, and its models within or alone.
        return replace(
            fmt,
            before_name=_NAME,
            other_before_names=(_TYPED_NAME, fmt.before_name),
            after_arguments=("}", "}" + _PYTHON_END),
            opener_is_optional=True,
        )
    if not fmt.openers and _PYTHON_TAG in tokens:
        return replace(
            fmt,
            openers=(_PYTHON_TAG,),
            other_before_names=(_TYPED_NAME,) if fmt.before_name == _NAME else (),
            before_next_name=fmt.before_next_name or f"; {fmt.before_name}",
        )
    return fmt


_NEXT_MESSAGE = "<|end|><|start|>assistant"
HARMONY = ToolCallFormat(
    "harmony",
    # The template names the recipient before the channel, but the model mostly does so after it.
    openers=(
        "to=functions.",
        "<|channel|>commentary to=functions.",
        "<|channel|>analysis to=functions.",
    ),
    before_name="",
    before_arguments=tuple(
        f"{channel}{content_type}<|message|>"
        for channel in ("<|channel|>commentary", "<|channel|>analysis", "")
        for content_type in (" json", " <|constrain|>json", "<|constrain|>json", " code", "")
    ),
    after_arguments=("",),
    before_next_name=None,
)

_HERMES = ToolCallFormat(
    "json", ("<tool_call>",), f"\n{_NAME}", _ARGUMENTS, ("}\n</tool_call>",),
    before_next_name=f"\n<tool_call>\n{_NAME}",
)  # fmt: skip
_GRANITE_3 = ToolCallFormat(
    "json", ("<|tool_call|>",), f"[{_NAME}", _ARGUMENTS, ("}",), f", {_NAME}", "]"
)
_PHI_4 = replace(_GRANITE_3, closer="]<|/tool_call|>")
_KIMI_NAME = "<|tool_call_begin|>functions."
_KIMI = ToolCallFormat(
    "json", ("<|tool_calls_section_begin|>",), _KIMI_NAME,
    (f":{CALL_ID}<|tool_call_argument_begin|>",), ("<|tool_call_end|>",), _KIMI_NAME,
    "<|tool_calls_section_end|>",
)  # fmt: skip
_LFM2 = ToolCallFormat(
    "pythonic", ("<|tool_call_start|>",), "[", ("(",), (")",), ", ", "]<|tool_call_end|>",
    keyed=KeyedArguments("", "=", "", ", ", PYTHON),
)  # fmt: skip
UNRENDERED_CALL_FORMATS = {
    "<|tool_list_start|>": _LFM2,
    "<|tool_call_start|>": _LFM2,
    "<|tool_calls_section_begin|>": _KIMI,
    "<|/tool|>": _PHI_4,
    "<|tool_call|>": _GRANITE_3,
    "<tool_call>": _HERMES,
}
"""For a template that lists tools but renders no calls, by a text in it or in its vocabulary."""

REASONING_FORMATS = (
    ReasoningFormat("<think>", "</think>"),
    ReasoningFormat("[THINK]", "[/THINK]"),
    ReasoningFormat("<seed:think>", "</seed:think>"),
    ReasoningFormat("<|channel>thought", "<channel|>"),
    ReasoningFormat("<|START_THINKING|>", "<|END_THINKING|>"),
    ReasoningFormat("<|inner_prefix|>", "<|inner_suffix|>"),
    ReasoningFormat("<|channel|>analysis<|message|>", _NEXT_MESSAGE),
)
"""Many templates drop reasoning, and so show its markers only in their source."""

TEXT_FORMATS = (
    TextFormat(
        (
            "<|channel|>final<|message|>",
            "<|channel|>final <|constrain|>json<|message|>",
            "<|channel|>final json<|message|>",
        ),
        _NEXT_MESSAGE,
        preamble_openers=("<|channel|>commentary<|message|>",),
    ),
    TextFormat(("<|START_RESPONSE|>",), "<|END_RESPONSE|>"),
    TextFormat(("<|START_TEXT|>",), "<|END_TEXT|>"),
)

TAGS = frozenset(
    [
        *("<tool_call>", "</tool_call>", "[TOOL_CALLS]", "[ARGS]", "[CALL_ID]", _PYTHON_TAG),
        *("<|tool_call_start|>", "<|tool_call_end|>", "<|channel>", "<|constrain|>"),
        *("<|tool_call|>", "<|/tool_call|>"),
        *(tag for each in REASONING_FORMATS for tag in (each.opener, each.closer)),
    ]
)
"""A vocabulary may have these as tokens that are neither special nor in the chat template."""
