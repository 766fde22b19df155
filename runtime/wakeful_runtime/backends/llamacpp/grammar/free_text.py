"""Writes text that lasts until a marker. GBNF cannot exclude a string, so this is an automaton.

llama.cpp matches a control token both by its id and by its text. To give it only one reading, the
text of a token that ends the free text cannot be written in full.
"""

from collections.abc import Mapping

from wakeful_runtime.backends.llamacpp.grammar import builder
from wakeful_runtime.processing.structured_output.renderer import Exit

_SPACE = " \t\n"

_State = tuple[str | None, str]
"""The start of the text, while that may still become a prefix, and the longest end of the text
that may still become a marker."""


def free_text_rule(
    rules: builder.GbnfBuilder,
    control_ids: Mapping[str, int],
    exits: list[Exit],
    prefixes: list[Exit],
    *,
    may_end: bool,
) -> str:
    starts = {each.text: each.then for each in prefixes if not each.token}
    partial_starts = _beginnings([each.text for each in prefixes])
    ends: dict[str, str | None] = {each.token: None for each in exits if each.token}
    ends |= {each.text: each.then for each in exits if not each.token}
    partial_ends = _beginnings([*ends, *(each.text for each in exits)])
    # A prefix's token could otherwise be taken for its text, at the start only.
    spelled_starts = {each.text + each.token for each in prefixes if each.token}
    partial_starts |= _beginnings(list(spelled_starts))
    characters = sorted({*_SPACE, *"".join(partial_starts | partial_ends)})
    names: dict[_State, str] = {}
    pending: list[_State] = []

    def name_of(state: _State) -> str:
        if state not in names:
            names[state] = rules.name()
            pending.append(state)
        return names[state]

    def after(head: str | None, tail: str, character: str) -> str | None:
        if head is not None and (head or character not in _SPACE):
            head += character
            if head in starts or head in spelled_starts:
                return starts.get(head)
            head = head if head in partial_starts else None
        tail += character
        for marker, then in ends.items():
            if tail.endswith(marker):
                return then
        while tail not in partial_ends:
            tail = tail[1:]
        return name_of((head, tail))

    first, default = name_of(("" if prefixes else None, "")), name_of((None, ""))
    while pending:
        head, tail = state = pending.pop()
        moves = {each: to for each in characters if (to := after(head, tail, each)) != default}
        others = builder.char_class(builder.complement((ord(x), ord(x)) for x in moves))
        options = [f"{others} {default}"]
        options += [f"{builder.literal(each)} {to}" for each, to in moves.items() if to]
        reached = [each for each in exits if tail.endswith(each.text)]
        reached += [each for each in prefixes if head == each.text]
        options += [f"<[{control_ids[x.token]}]> {x.then}" for x in reached if x.token]
        rules.rule(*options, *[""] * may_end, name=names[state])
    return first


def _beginnings(texts: list[str]) -> set[str]:
    return {"", *(text[:end] for text in texts for end in range(len(text) + 1))}
