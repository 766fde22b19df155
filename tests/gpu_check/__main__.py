import argparse
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests import gpu_check
from tests.gpu_check.check import Check
from tests.gpu_check.environment import ROOT, prepare_environment


def main() -> int:
    parser = argparse.ArgumentParser("python -m tests.gpu_check", description=gpu_check.__doc__)
    parser.add_argument("--cpu", action="store_true", help="emulate the GPU, to test the check")
    parser.add_argument("--seconds", type=float, default=465, help="when to stop and report")
    parser.add_argument("--report", type=Path, default=Path("build/gpu-check.md"))
    parser.add_argument("--wheels", type=Path, default=ROOT / "build/gpu-wheels")
    parser.add_argument("-k", default="", help="run only the tests that match, as in pytest")
    parser.add_argument("--jobs", type=int, help="how many processes run tests at once")
    arguments = parser.parse_args()
    if arguments.jobs is not None and arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    deadline = time.monotonic() + arguments.seconds
    try:
        arguments.report.parent.mkdir(parents=True, exist_ok=True)
        arguments.report.write_text("# GPU check: not finished\n")
    except OSError as error:
        parser.error(f"cannot write the report: {error}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as name:
        environment, wheels = prepare_environment(Path(name), arguments.wheels)
        check = Check(
            Path(name), environment, on_cpu=arguments.cpu, keyword=arguments.k, jobs=arguments.jobs
        )
        check.report.environment["From wheels"] = ", ".join(wheels) or "nothing"
        check.run(deadline)
        arguments.report.write_text(text := check.report.render())
    print(f"\n{text}\nThis report is in {arguments.report}.")
    return 0 if check.report.verdict == "passed" else 1


sys.exit(main())
