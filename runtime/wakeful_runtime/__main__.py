"""`python -m wakeful_runtime`: what a runtime pod runs."""

import os
import signal

if __name__ == "__main__":
    # Process 1 ignores a signal that it has no handler for, and the imports take a moment.
    for each in (signal.SIGTERM, signal.SIGINT):
        signal.signal(each, lambda *_: os._exit(0))

    from wakeful_runtime.utils.imports import importing

    with importing():
        from wakeful_runtime.entrypoints.pod import main

    # An orderly exit would tear the interpreter down under a thread that is still loading.
    os._exit(main())
