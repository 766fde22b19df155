"""`python -m wakeful_runtime.entrypoints.prefetch READY_FILE`: what a pod that prefetches runs.

It fills the node's cache and then becomes `sleep`, which keeps the entries' locks and so protects
them from eviction, in a small part of Python's memory.
"""

import logging
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from wakeful_api.contract.adapters import AdapterSet
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.telemetry.logs import configure_logging
from wakeful_runtime.backends.prefetch import fetch_weights
from wakeful_runtime.entrypoints.environment import PodEnvironment
from wakeful_runtime.entrypoints.pod import report_failure

logger = logging.getLogger(__name__)


def main(ready_file: Path) -> NoReturn:
    configure_logging()
    try:
        ready_file.unlink(missing_ok=True)  # An earlier run of this container may have left it.
        environment = PodEnvironment.read()
        settings, cache = environment.settings or RuntimeSettings(), environment.model_cache()
        fetch_weights(settings, cache, environment.pins or {}, environment.adapters or AdapterSet())
        logger.info("The cache has %s, and keeps it while this pod runs.", settings.model)
        _inherit_files_in(cache.root)
        ready_file.touch()
    except Exception as error:
        report_failure(error)
        os._exit(1)  # A normal exit would wait for the downloads' threads.
    os.execvp("sleep", ["sleep", "infinity"])


def _inherit_files_in(folder: Path) -> None:
    """A lock lasts while its file is open, and Python closes all files at an exec."""
    for descriptor in list(Path("/proc/self/fd").iterdir()):
        with suppress(FileNotFoundError):
            if descriptor.readlink().is_relative_to(folder.resolve()):
                os.set_inheritable(int(descriptor.name), True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
