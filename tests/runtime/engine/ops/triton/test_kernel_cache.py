"""A replica finds the kernels that an earlier one compiled, in a folder at another path."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from wakeful_runtime.engine.ops.triton import kernel_cache

REPLICA = """
import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from wakeful_runtime.engine.ops.triton import kernel_cache


@triton.jit
def double(x):
    tl.store(x, 2 * tl.load(x))


kernel_cache.workspace()
if (archive := Path(sys.argv[1])).exists():
    kernel_cache.unpack(archive)
triton.knobs.compilation.listener = lambda cache_hit, **_: print(cache_hit)
kernel = triton.compile(ASTSource(double, {"x": "*fp32"}), GPUTarget("cuda", 90, 32))
print(kernel_cache.digest(kernel.kernel), kernel.kernel[1:4].decode(), kernel_cache.workspace())
archive.write_bytes(kernel_cache.pack())
"""


@pytest.mark.slow
def test_a_second_process_compiles_nothing(tmp_path):
    (tmp_path / "replica.py").write_text(REPLICA)
    own = ("TRITON_CACHE_DIR", "WAKEFUL_GPU_WORKSPACE")
    variables = {name: x for name, x in os.environ.items() if name not in own}
    command = [sys.executable, tmp_path / "replica.py", tmp_path / "kernels.zip"]
    first, second = (
        subprocess.check_output(command, env=variables, text=True).split() for _ in range(2)
    )
    assert (first[0], second[0]) == ("False", "True")
    assert first[1:3] == second[1:3] == [first[1], "ELF"]
    assert not Path(first[3]).exists()


@pytest.fixture
def archive(tmp_path, monkeypatch):
    """Of two kernels, which are then gone from Triton's folder."""
    monkeypatch.setenv("WAKEFUL_GPU_WORKSPACE", str(tmp_path))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    for name in ("A/a.cubin", "A/a.ptx", "B/launcher.so"):
        (path := tmp_path / "triton" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"the code of {name}")
    (tmp_path / "kernels.zip").write_bytes(kernel_cache.pack())
    shutil.rmtree(tmp_path / "triton")
    return tmp_path / "kernels.zip"


def test_only_binaries_are_kept_and_a_loaded_launcher_is_left_alone(archive, tmp_path):
    (launcher := tmp_path / "triton/B/launcher.so").parent.mkdir(parents=True)
    launcher.write_text("in use")
    assert kernel_cache.unpack(archive) == {"A/a.cubin", "B/launcher.so"}
    assert launcher.read_text() == "in use"


def test_an_archive_of_another_release_is_not_used(archive, monkeypatch):
    monkeypatch.setattr(kernel_cache, "release_digest", lambda: "newer")
    assert kernel_cache.unpack(archive) == kernel_cache.file_names() == set()


@pytest.mark.parametrize("damage", ["a flipped bit", "a lost end", "a path that leads out"])
def test_nothing_is_taken_from_a_damaged_archive(archive, damage):
    if damage == "a flipped bit":
        archive.write_bytes(archive.read_bytes().replace(b"code of B", b"code of C"))
    elif damage == "a lost end":
        archive.write_bytes(archive.read_bytes()[:150])
    else:
        with zipfile.ZipFile(archive, "a") as opened:
            opened.writestr("../outside.so", "")
    with pytest.raises(ValueError, match=r"CRC|not a zip|outside"):
        kernel_cache.unpack(archive)
    assert kernel_cache.file_names() == set()
