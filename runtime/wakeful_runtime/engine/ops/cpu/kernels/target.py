"""Every choice that depends on the processor: vector width, tile shapes, and when to use torch."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import llvmlite.binding as llvm

_AMX_WINS_FROM_ROWS = 32


@dataclass(frozen=True, slots=True)
class Target:
    triple: str
    cpu: str
    features: tuple[str, ...]
    """In LLVM's spelling: `+avx2`, `-avx512f`."""
    lanes: int
    """Floats in a vector register."""
    registers: int
    multiplies_bfloat16: bool
    """Whether inputs are rounded to bfloat16 for bfloat16 weights, which doubles the rate."""

    @classmethod
    def of(cls, triple: str, cpu: str, features: tuple[str, ...]) -> Self:
        if "+avx512bw" in features:
            lanes, registers = 16, 32
        elif "+avx2" in features:
            lanes, registers = 8, 16
        else:
            lanes, registers = 4, 16 if triple.startswith("x86") else 32
        # Processors with AMX run the vector instruction for bfloat16 no faster than float32.
        multiplies_bfloat16 = "+avx512bf16" in features and "+amx-bf16" not in features
        return cls(triple, cpu, features, lanes, registers, multiplies_bfloat16)

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def converts_float16(self) -> bool:
        return self.has("f16c") or self.triple.startswith(("aarch64", "arm64"))

    @property
    def float_tile(self) -> tuple[int, int]:
        """Rows and columns whose sums fill three quarters of the registers."""
        return 4, self.registers * 3 // 16

    @property
    def packed_tile(self) -> tuple[int, int]:
        """A row's sums take four registers, the weights four more, and an input one."""
        return (self.registers - 5) // 4, 4 * self.lanes

    @property
    def prefers_fixed_point(self) -> bool:
        """Whether bfloat16 weights are multiplied as 16-bit integers, which doubles the rate."""
        return self.has("avx512vnni") and self.lanes == 16 and not self.multiplies_bfloat16

    @property
    def multiplies_bytes(self) -> bool:
        """Whether one instruction adds four products of bytes to each lane."""
        return self.has("avx512vnni") or self.has("avxvnni") or self.has("dotprod")

    @property
    def unsigned_byte_offset(self) -> int:
        """How much too large a weight is in a product of bytes. Only Arm's takes two signed."""
        return 0 if self.has("dotprod") else 128

    @property
    def rotated_tile(self) -> tuple[int, int]:
        """Rows and columns. Weights that must be widened to 16 bits take twice the registers."""
        return 6 if self.multiplies_bytes else 4, self.registers // 8 * self.lanes

    @property
    def attention_tile(self) -> tuple[int, int]:
        """Queries, and positions or numbers of a value, whose sums fill most of the registers."""
        width = max(16, 2 * self.lanes)
        return self.registers * 3 // 4 * self.lanes // width, width

    def cache_format(self, dtype: str) -> str:
        if dtype == "float32":
            return dtype
        return "float16" if self.converts_float16 else "bfloat16"

    def prefers_torch(self, weight_format: str, rows: int) -> bool:
        """torch has AMX kernels, which these lack. Asked only where torch is imported anyway."""
        return weight_format == "bfloat16" and self.has("amx-bf16") and rows >= _AMX_WINS_FROM_ROWS


@cache
def host_target() -> Target:
    triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
    features = set(filter(None, llvm.get_host_cpu_features().flatten().split(",")))
    if triple.startswith(("aarch64", "arm64")) and _has_dot_product(cpu):
        features.add("+dotprod")
    return Target.of(triple, cpu, tuple(sorted(features)))


def _has_dot_product(cpu: str) -> bool:
    """LLVM reports only a few of an Arm processor's features."""
    try:
        return "asimddp" in Path("/proc/cpuinfo").read_text().split()
    except OSError:
        return cpu.startswith("apple-m")


def kernel_target(gpus: int) -> Target | None:
    """Returns the target to compile for, or None if torch does all the work."""
    choice = os.environ.get("WAKEFUL_KERNELS") or "native"
    if choice not in ("native", "baseline", "torch"):
        raise ValueError(f"WAKEFUL_KERNELS is {choice!r}. Set it to native, baseline or torch.")
    triple = llvm.get_process_triple()
    if gpus or choice == "torch" or not triple.startswith(("x86_64", "aarch64", "arm64")):
        return None
    return host_target() if choice == "native" else Target.of(triple, "generic", ())
