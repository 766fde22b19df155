"""A Job that sweeps the prefix caches on a namespace's claim, which no DaemonSet can reach.

Its arguments are the model cache's root, and then the list of owners as JSON, in pieces.
"""

import sys
import time
from pathlib import Path

from wakeful_api.contract.prefix_caches import PrefixCacheOwners
from wakeful_api.telemetry.logs import configure_logging
from wakeful_runtime.model_store.prefix_sweeper import sweep

_RETRY_S = 2


def main() -> None:
    configure_logging()
    owners = PrefixCacheOwners.model_validate_json("".join(sys.argv[2:]))
    # A deleted endpoint's replicas hold its prefix cache until they have drained.
    while not sweep(Path(sys.argv[1]), owners, owners.namespaces[0]):
        time.sleep(_RETRY_S)


if __name__ == "__main__":
    main()
