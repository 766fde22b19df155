"""Renders and compiles a large grammar in a child process first, to see whether that is safe.

A long chain of `$ref`s overflows llguidance's stack, and a long regular expression can make it ask
for gigabytes. Either would end the replica, and neither can be interrupted on a thread. Rendering a
large grammar would also hold the interpreter's lock for too long.
"""

import pickle
import resource
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from wakeful_runtime.processing.structured_output.grammar import GrammarError, GrammarSpec
from wakeful_runtime.processing.structured_output.guidance import bindings
from wakeful_runtime.processing.structured_output.guidance.lark import GrammarVocab, LarkRenderer

_MAX_MEMORY_BYTES = 2**29
# Less than a replica's threads have, so that a grammar that fits here also fits there.
_STACK_BYTES = 2**21
_TOO_COMPLEX = "It is too complex to compile within the memory allowed."


def render_in_sandbox(spec: GrammarSpec, vocab: GrammarVocab, timeout_s: float) -> str:
    """Returns Lark that is safe to compile. Raises `GrammarError` or `TimeoutError`."""
    command, arguments = [sys.executable, "-P", "-m", __name__], pickle.dumps((spec, vocab))
    try:
        child = subprocess.run(command, input=arguments, capture_output=True, timeout=timeout_s)
    except subprocess.TimeoutExpired as error:
        raise TimeoutError from error
    if child.returncode < 0:
        raise GrammarError(_TOO_COMPLEX)
    if child.returncode:
        raise RuntimeError(f"The grammar sandbox failed: {child.stderr.decode()[-2000:]}")
    result: str | GrammarError = pickle.loads(child.stdout)
    if isinstance(result, GrammarError):
        raise result
    return result


def _render_and_compile(spec: GrammarSpec, vocab: GrammarVocab) -> str | GrammarError:
    # A vocabulary of single bytes is enough for this, and is much quicker to build.
    tokens = [bytes([byte]) for byte in range(255)] + [b""] * (vocab.size - 255)
    try:
        lark = LarkRenderer(vocab).render(spec)
        bindings.compile_grammar(bindings.build_tokenizer(tokens, [], [], lambda _: []), lark)
    except GrammarError as error:
        return error
    except MemoryError:
        return GrammarError(_TOO_COMPLEX)
    return lark


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    threading.stack_size(_STACK_BYTES)
    with ThreadPoolExecutor() as thread:
        outcome = thread.submit(_render_and_compile, *pickle.load(sys.stdin.buffer)).result()
    pickle.dump(outcome, sys.stdout.buffer)
