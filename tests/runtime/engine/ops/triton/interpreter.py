"""Runs Triton's kernels on the CPU, in Triton's interpreter. It shows no races and no speed.

`TRITON_INTERPRET` acts when a kernel is defined, so a process that set it could compile nothing.
Here each launch is handed to the interpreter instead. The interpreter also takes the bits of a
bfloat16 for an integer, rounds unlike a GPU, and reads any address. All three are mended here.
"""

import operator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
import triton.language as tl
from torch.utils._python_dispatch import _disable_current_modes, _get_current_dispatch_mode
from torch.utils._pytree import tree_leaves
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle
from triton.runtime.jit import JITFunction

from tests.runtime.engine.ops.triton.launches import H100, Launch, recorded

# Numpy lacks these, so the interpreter holds their bits in unsigned integers.
_NARROW = {"bf16": torch.bfloat16, "fp8e4nv": torch.float8_e4m3fn, "fp8e5": torch.float8_e5m2}


def _widen(x: TensorHandle) -> TensorHandle:
    if not (dtype := _NARROW.get(x.dtype.scalar.name)):
        return x
    return TensorHandle(torch.from_numpy(x.data.copy()).view(dtype).float().numpy(), tl.float32)


def _convert(x: TensorHandle, to: tl.dtype) -> TensorHandle:
    data, stored = _widen(x).data, interpreter._get_np_dtype(to)
    if not (dtype := _NARROW.get(to.name)):
        return TensorHandle(data.astype(stored), to)
    values = torch.from_numpy(data.astype(np.float32, order="C"))
    if dtype.itemsize == 1:
        values = values.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
    return TensorHandle(values.to(dtype).view(torch.uint8).numpy().view(stored), to)


class _Builder(InterpreterBuilder):
    storages: list[range]
    """The memory of the running launch's tensors."""

    def get_bf16(self, value):
        return _convert(self.get_fp32(value), tl.bfloat16)

    def cast_impl(self, src, dst_type):
        return _convert(src, dst_type.scalar)

    def create_fp_to_fp(self, src, dst_type, rounding_mode):
        return _convert(src, dst_type.scalar)

    def binary_op(self, lhs, rhs, op):
        if lhs.dtype.scalar.name not in _NARROW:
            return super().binary_op(lhs, rhs, op)
        result = super().binary_op(_widen(lhs), _widen(rhs), op)
        return result if result.data.dtype == bool else _convert(result, lhs.dtype.scalar)

    def create_fma(self, x, y, z):
        return _convert(super().create_fma(*map(_widen, (x, y, z))), z.dtype.scalar)

    def create_dot(self, a, b, d, *_):
        a, b = (_widen(x).data.astype(d.data.dtype) for x in (a, b))
        return TensorHandle(a @ b + d.data, d.dtype.scalar)

    def create_masked_load(self, ptrs, mask, *rest):
        self._check_bounds(ptrs, mask)
        return super().create_masked_load(ptrs, mask, *rest)

    def create_masked_store(self, ptrs, value, mask, *rest):
        self._check_bounds(ptrs, mask)
        return super().create_masked_store(ptrs, value, mask, *rest)

    def _check_bounds(self, ptrs, mask):
        addresses = ptrs.data[np.broadcast_to(mask.data, ptrs.data.shape).astype(bool)]
        if addresses.size:
            first, last = int(addresses.min()), int(addresses.max())
            if not any(first in each and last in each for each in self.storages):
                raise IndexError("the kernel reaches outside its tensors")


class _Executor(interpreter.GridExecutor):
    """The tensors are on the host already."""

    def _init_args_hst(self, arguments, options):
        return arguments, options

    def _restore_args_dev(self, *_):
        pass


@cache
def _rewritten(function):
    return interpreter.FunctionRewriter(function).rewrite_ast()


def _call(kernel, *arguments, **options):
    return _rewritten(kernel.fn)(*arguments, **options)


def _run(launch: Launch) -> None:
    # The emulation of a CUDA graph replays launches along with torch's operators.
    if (calls := getattr(_get_current_dispatch_mode(), "calls", None)) is not None:
        calls.append((lambda: _run(launch), (), {}, None))
    with _disable_current_modes(), np.errstate(all="ignore"):
        tensors = filter(torch.is_tensor, tree_leaves((launch.arguments, launch.options)))
        interpreter.interpreter_builder.storages = [
            range(x.data_ptr(), x.data_ptr() + x.nbytes())
            for x in map(operator.methodcaller("untyped_storage"), tensors)
        ]
        executor = _Executor(_rewritten(launch.kernel.fn), launch.kernel.arg_names, launch.grid)
        executor(*launch.arguments, **launch.options)


@contextmanager
def interpreted(*kernels: str, card=H100):
    """As `recorded`, but the launches run. Nothing can be compiled meanwhile."""
    builder = interpreter.interpreter_builder
    with ExitStack() as stack:
        builder.__class__ = _Builder
        stack.callback(setattr, builder, "__class__", InterpreterBuilder)
        # The interpreter would replace the language's functions at every call, which is slow.
        language = SimpleNamespace(__globals__={"tl": tl, "core": tl.core})
        stack.callback(interpreter._patch_lang(language).restore)
        for each in (
            patch.object(interpreter, "_patch_lang", lambda _: interpreter._LangPatchScope()),
            patch.object(JITFunction, "__call__", _call),
            # It would compute each integer twice, for an assertion that is off.
            patch.object(builder, "options", replace(builder.options, sanitize_overflow=False)),
            # Triton 3.6 converts with `int`, which numpy 2.4 refuses for an array.
            patch.object(tl.tensor, "__index__", lambda x: int(x.handle.data.item())),
        ):
            stack.enter_context(each)
        yield stack.enter_context(recorded(*kernels, card=card, run=_run))
