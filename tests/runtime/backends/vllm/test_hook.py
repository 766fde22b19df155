"""What runs inside vLLM's interpreter, on programs that stand in for vLLM."""

import json
import os
import subprocess
import sys

import pytest

from wakeful_runtime.backends.vllm.hook.compiled import CompiledCode

# As vLLM does, the server spawns an engine, and that spawns a worker.
PROGRAM = """
import json, multiprocessing, os, sys, threading

def run(depth, pipe):
    report = {"is_spare": hasattr(sys, "imported"), "parent": os.getppid(), "pid": os.getpid()}
    pipe.send([report | {"rank": os.environ["RANK"]}, *(spawn(depth + 1) if depth < 2 else [])])
    sys.exit(3)

def spawn(depth):
    os.environ["RANK"] = str(depth)
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    (process := context.Process(target=run, args=(depth, theirs))).start()
    reports = ours.recv()
    process.join()
    assert process.exitcode == 3
    return reports

if __name__ == "__main__":
    from wakeful_runtime.backends.vllm.hook.spares import fork_spares
    sys.imported = True
    {before}
    fork_spares(1, lambda: fork_spares(1))
    {after}
    print(json.dumps([os.getpid(), *spawn(1)]))
"""
CASES = {
    "both are spares": ("", "", True),
    "other threads for torch": ("", "os.environ['OMP_NUM_THREADS'] = '7'", True),
    "OpenMP must be loaded anew": ("", "os.environ['OMP_PLACES'] = '{0}'", False),
    "a thread forbids a fork": ("(t := threading.Timer(60, int)).start()", "t.cancel()", False),
}


@pytest.mark.slow
@pytest.mark.parametrize(("before", "after", "is_spare"), CASES.values(), ids=CASES)
def test_a_spare_acts_as_the_spawned_process_would(tmp_path, before, after, is_spare):
    program = tmp_path / "program.py"
    program.write_text(PROGRAM.replace("{before}", before).replace("{after}", after))
    output = subprocess.check_output([sys.executable, program], timeout=60)
    server, engine, worker = json.loads(output)
    assert (engine["is_spare"], worker["is_spare"]) == (is_spare, is_spare)
    assert (engine["parent"], worker["parent"]) == (server, engine["pid"])
    assert (engine["rank"], worker["rank"]) == ("1", "2")


@pytest.fixture
def pod(tmp_path, monkeypatch):
    def enter(name, **variables):
        monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path / name), **variables})
        return CompiledCode(), tmp_path / name / ".cache/wakeful-compiled"

    return enter


def test_only_new_code_is_packed_and_only_whole_archives_are_unpacked(pod, tmp_path):
    code, folder = pod("first", VLLM_CACHE_ROOT="/mine")
    assert (os.environ["VLLM_CACHE_ROOT"], os.environ["TRITON_CACHE_DIR"]) == (
        "/mine",
        str(folder / "triton"),
    )
    folder.mkdir(parents=True)
    for name in "ab":
        (folder / name).write_bytes(os.urandom(4096))
    with (archive := tmp_path / "code.zip").open("wb") as file:
        assert code.pack(file)

    code, copy = pod("second")
    code.unpack(str(archive))
    assert (copy / "b").read_bytes() == (folder / "b").read_bytes()
    assert not code.pack(None)

    content = archive.read_bytes()
    for damaged in (content[:6000] + bytes(8) + content[6008:], content[:-100], b""):
        archive.write_bytes(damaged)
        code, copy = pod("third")
        code.unpack(str(archive))
        assert not copy.exists()
