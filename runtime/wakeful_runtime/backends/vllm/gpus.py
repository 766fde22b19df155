"""The batch size that vLLM would choose for this machine's GPUs.

The gateway must know a replica's capacity and vLLM does not report it, so the backend sets it.
"""

import logging
import shutil
import subprocess

logger = logging.getLogger(__name__)

DEFAULT_MAX_NUM_SEQS = 256
_LARGE_GPU_MAX_NUM_SEQS = 1024
_LARGE_GPU_MIB = 70 * 1024
_QUERY = ("--query-gpu=name,memory.total,mig.mode.current", "--format=csv,noheader,nounits")
_TIMEOUT_S = 10


def default_max_num_seqs() -> int:
    """Asks nvidia-smi, since this process has no torch."""
    if not (program := shutil.which("nvidia-smi")):
        return DEFAULT_MAX_NUM_SEQS
    try:
        output = subprocess.check_output([program, *_QUERY], text=True, timeout=_TIMEOUT_S)
        are_large = [_is_large(line) for line in output.splitlines()]
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        logger.warning("The GPU's size is unknown (%s), so it counts as a small one.", error)
        return DEFAULT_MAX_NUM_SEQS
    return _LARGE_GPU_MAX_NUM_SEQS if are_large and all(are_large) else DEFAULT_MAX_NUM_SEQS


def _is_large(line: str) -> bool:
    name, mib, mig_mode = map(str.strip, line.rsplit(",", 2))
    # vLLM makes an exception of the A100. With MIG, the pod has only a part of the card.
    return mig_mode != "Enabled" and "A100" not in name and int(mib) >= _LARGE_GPU_MIB
