"""Runs a module (`MODULE`) or a program (`-- COMMAND...`) that dies when its parent does.

The parent holds the other end of standard input, and the system closes that however the parent
ends. Linux's parent-death signal would do the same, but macOS has none.
"""

import os
import runpy
import signal
import sys
import threading


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _exec_with_watcher(command: list[str]) -> None:
    """Leaves a watcher in the process group, which takes the program's children down too."""
    if child := os.fork():
        os.waitpid(child, 0)
    else:
        if os.fork() == 0:  # orphaned, so that the program has no child that it did not start
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            os.read(sys.stdin.fileno(), 1)
            os.killpg(0, signal.SIGKILL)
        os._exit(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}")


if __name__ == "__main__":
    if sys.argv[1] == "--":
        _exec_with_watcher(sys.argv[2:])
    threading.Thread(target=_exit_with_parent, name="parent-death", daemon=True).start()
    runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
