"""What the model cache's DaemonSet runs on each node. It is given the root of the cache."""

import logging
import sys
import time
from pathlib import Path

from wakeful_api.telemetry.logs import configure_logging
from wakeful_runtime.model_store.cache import kubelets_margin
from wakeful_runtime.model_store.evictor import evict_for_room
from wakeful_runtime.utils.env import read_env

logger = logging.getLogger(__name__)

_INTERVAL_S, _AFTER_ERROR_S = 1, 30


def main(root: Path) -> None:
    configure_logging()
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
    main(Path(sys.argv[1]))
