"""`python -m wakeful_runtime`: what a runtime pod runs."""

import os
import signal

if __name__ == "__main__":
    # PID 1 ignores signals that have no handler, and the real ones are set after the imports.
    for each in (signal.SIGTERM, signal.SIGINT):
        signal.signal(each, lambda *_: os._exit(0))

    from wakeful_runtime.utils.imports import importing

    with importing():
        from wakeful_runtime.entrypoints.pod import main

    # A normal exit would tear the interpreter down under a thread that is still loading.
    os._exit(main())
