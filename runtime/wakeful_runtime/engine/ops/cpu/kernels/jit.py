"""Compiles functions for a target, and caches their machine code on disk."""

import hashlib
import logging
import os
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from llvmlite import ir

from wakeful_runtime.engine.ops.cpu.kernels.dsl import Type, function
from wakeful_runtime.engine.ops.cpu.kernels.target import Target

logger = logging.getLogger(__name__)

_ENTRY = "wakeful_kernel"
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_lock = threading.Lock()
# An execution engine owns its code, which a thread may run until the process ends. None is freed.
_engines: dict[str, Any] = {}


def address_of(name: str, target: Target, signature: Type, write: Callable[..., None]) -> int:
    """Returns the address of a function's code. `name` must be unique, and `write` emits its IR."""
    key = f"{_key_prefix(target)}-{hashlib.sha256(name.encode()).hexdigest()[:24]}"
    with _lock:
        if key not in _engines:
            path = _cache_folder() / f"{key}.kernel"
            code = _read(path)
            if code is None:
                code = machine(target).emit_object(optimized_module(target, signature, write))
                _write(path, code)
            _engines[key] = _load(code, target)
        return int(_engines[key].get_function_address(_ENTRY))


def load_cached(target: Target) -> None:
    """Preloads every kernel that earlier replicas have compiled for this target."""
    for path in _cache_folder().glob(f"{_key_prefix(target)}-*.kernel"):
        with _lock:
            if path.stem not in _engines and (code := _read(path)):
                _engines[path.stem] = _load(code, target)


def optimized_module(target: Target, signature: Type, write: Callable[..., None]) -> Any:
    source = ir.Module()
    with function(source, _ENTRY, signature) as arguments:
        write(*arguments)
    processor = machine(target)
    source.triple, source.data_layout = target.triple, str(processor.target_data)
    module = llvm.parse_assembly(str(source))
    module.verify()
    # Kernels are vectorised and unrolled as written. More of either only spills registers.
    tuning = llvm.create_pipeline_tuning_options(speed_level=1)
    tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False
    passes = llvm.create_pass_builder(processor, tuning)
    passes.getModulePassManager().run(module, passes)
    return module


def machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # LLVM would split a chain of `vpdpwssd` in two, which shortens it but halves the rate.
    tuning = ("+fast-dpwssd",) if target.has("avx512vnni") else ()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=",".join(target.features + tuning), opt=2, jit=True
    )


def _load(code: bytes, target: Target) -> Any:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine(target))
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


@cache
def _key_prefix(target: Target) -> str:
    return hashlib.sha256(repr((target, _source_digest())).encode()).hexdigest()[:16]


@cache
def _source_digest() -> str:
    digest = hashlib.sha256(llvmlite.__version__.encode())
    for path in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _cache_folder() -> Path:
    if folder := os.environ.get("WAKEFUL_KERNEL_CACHE_DIR"):
        return Path(folder)
    return Path(__file__).parent / "__pycache__"


def _read(path: Path) -> bytes | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    return code if hashlib.sha256(code).digest() == checksum else None


def _write(path: Path, code: bytes) -> None:
    temporary = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary.write_bytes(hashlib.sha256(code).digest() + code)
        temporary.replace(path)
    except OSError as error:
        _warn_once(path.parent, error.strerror)
        with suppress(OSError):
            temporary.unlink()


@cache
def _warn_once(folder: Path, cause: str) -> None:
    logger.warning("Kernels are compiled at each start: %s cannot cache them (%s)", folder, cause)
