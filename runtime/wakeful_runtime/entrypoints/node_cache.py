"""What the model cache's DaemonSet runs on each node.

It is given the root of the cache, and the file that lists whose prefix caches may stay.
"""

import logging
import sys
import time
from functools import partial
from pathlib import Path

from wakeful_api.telemetry.logs import configure_logging
from wakeful_runtime.model_store.cache import kubelets_margin
from wakeful_runtime.model_store.evictor import evict_for_room
from wakeful_runtime.model_store.prefix_cache import keep_sweeping
from wakeful_runtime.model_store.prefix_sweeper import sweep_node
from wakeful_runtime.utils.env import read_env

logger = logging.getLogger(__name__)

_INTERVAL_S, _AFTER_ERROR_S = 1, 30


def main(root: Path, owners_file: Path) -> None:
    configure_logging()
    keep_sweeping(partial(sweep_node, root, owners_file))
    percent = read_env("WAKEFUL_CACHE_MIN_FREE_PERCENT")
    margin = float(percent) / 100 if percent else kubelets_margin(root)
    while True:
        try:
            evict_for_room(root, margin)
        except OSError as error:
            logger.warning("Cannot evict from the model cache: %s.", error)
            time.sleep(_AFTER_ERROR_S)
        time.sleep(_INTERVAL_S)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
