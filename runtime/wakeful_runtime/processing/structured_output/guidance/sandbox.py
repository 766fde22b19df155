"""Writes and compiles a large grammar in a process of its own, to see whether that is safe.

A long chain of `$ref`s overflows llguidance's stack, and a long regular expression can make it ask
for gigabytes. Either would end the replica, and neither can be interrupted on a thread. Writing a
large grammar would also hold the interpreter's lock for too long.
"""

import pickle
import re
import resource
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from llguidance import LLMatcher, LLParserLimits, LLTokenizer

from wakeful_runtime.processing.structured_output.guidance.lark_writer import (
    Outline,
    Tokens,
    write_grammar,
)
from wakeful_runtime.processing.structured_output.guidance.tokenizer import lexicon_of
from wakeful_runtime.processing.structured_output.lark import GrammarError, ToolError

_MOST_MEMORY_BYTES = 2**29
# Less than a replica's threads have, so that what fits here fits there.
_STACK_BYTES = 2**21
_TOO_COMPLEX = "It is too complex to compile within the memory allowed."
_LIMITS = LLParserLimits(verbose_errors=False)
_NOISE = re.compile(r"^at \d+\(\d+\): |failed to compile JSON schema: |\n +\d+ \| .*|<non-.*", re.S)
_PLAINER = {
    r"Unimplemented keys: \[(.*?)\]": r"these keywords are not supported: \1",
    r"oneOf constraints are not.*?anyOf": "the branches of a oneOf may overlap, so use anyOf",
    r"Resource '(.*?)' is not present.*": r"a $ref must point within the schema, unlike \1",
    r"invalid regex .*error: ": "in a regular expression, ",
    r'failed to parse "%json": (.*) at line .*': r"\1",
    "NoExtensionBias": "nothing that the model can write matches it",
}


def compile_grammar(lexicon: LLTokenizer, grammar: str, outline: Outline) -> LLMatcher:
    """Lets go of the interpreter's lock."""
    matcher = LLMatcher(lexicon, grammar, log_level=0, limits=_LIMITS)
    matcher.compute_bitmask()
    if matcher.is_error():
        error = matcher.get_error()
        place = re.match(r"at (\d+)\(", error)
        line = grammar.split("\n")[int(place[1]) - 1] if place else ""
        if outline.calls and (tool := re.match(r"arguments_(\d+):", line)):
            name = outline.calls.functions[int(tool[1])].name
            raise ToolError(f"The schema of {name} cannot be enforced: {cause_of(error)}.")
        raise GrammarError(f"It cannot be enforced: {cause_of(error)}.")
    return matcher


def cause_of(error: str) -> str:
    """llguidance's words, without those about the grammar that was written for it."""
    cause = " ".join(_NOISE.sub("", error).split())
    for words, plainer in _PLAINER.items():
        cause = re.sub(words, plainer, cause)
    return cause.replace("json-schema:///", "")[:300].rstrip(".")


def write_on_trial(outline: Outline, tokens: Tokens, seconds: float) -> str:
    """Raises `GrammarError` or `TimeoutError`."""
    try:
        trial = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=pickle.dumps((outline, tokens)),
            capture_output=True,
            timeout=seconds,
        )
    except subprocess.TimeoutExpired as error:
        raise TimeoutError from error
    if trial.returncode < 0:
        raise GrammarError(_TOO_COMPLEX)
    if trial.returncode:
        raise RuntimeError(f"The trial of a grammar failed: {trial.stderr.decode()[-2000:]}")
    result: str | GrammarError = pickle.loads(trial.stdout)
    if isinstance(result, GrammarError):
        raise result
    return result


def _try(outline: Outline, tokens: Tokens) -> str | GrammarError:
    spellings = [bytes([byte]) for byte in range(255)]
    spellings += [b""] * (tokens.count - len(spellings))
    try:
        grammar = write_grammar(outline, tokens)
        compile_grammar(lexicon_of(spellings, [], [], lambda _: []), grammar, outline)
    except GrammarError as error:
        return error
    except MemoryError:
        return GrammarError(_TOO_COMPLEX)
    return grammar


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY_BYTES, _MOST_MEMORY_BYTES))
    threading.stack_size(_STACK_BYTES)
    with ThreadPoolExecutor() as thread:
        pickle.dump(thread.submit(_try, *pickle.load(sys.stdin.buffer)).result(), sys.stdout.buffer)
