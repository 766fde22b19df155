"""Finds a vision tower's tensors in a checkpoint, without torch and without reading them."""

from typing import Any

from numpy.typing import NDArray

from wakeful_runtime.engine.loader.checkpoint import is_float, map_tensors
from wakeful_runtime.engine.loader.quantization import QuantizationConfig
from wakeful_runtime.engine.multimodal.families import VisionFamily, is_in_tower
from wakeful_runtime.engine.ops.packed import PackedStack, PackedWeight

TowerTensors = dict[str, NDArray[Any] | PackedWeight]


def map_tower(family: VisionFamily) -> TowerTensors | None:
    """By their stored names. None if the checkpoint has no safetensors files."""
    if not (stored := map_tensors(family.folder)):
        return None
    own = {n: x for n, x in stored.items() if is_in_tower(n) and not n.endswith("position_ids")}
    # Most quantized checkpoints leave the tower as it was.
    if not all(map(is_float, own.values())):
        quantized = QuantizationConfig.of(family.config)
        if quantized and quantized.is_packed:
            # A tower has no experts, and so no stacks of matrices.
            return {
                n: x for n, x in quantized.gather(own).items() if not isinstance(x, PackedStack)
            }
    return dict(own)


def loaded_bytes(tensors: TowerTensors) -> int:
    """A quantized matrix is expanded to 16 bits."""
    return sum(2 * x.size if isinstance(x, PackedWeight) else x.nbytes for x in tensors.values())
