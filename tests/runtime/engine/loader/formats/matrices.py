"""Single matrices, written by each format's own code and read back through a file."""

import torch

from tests.tiny_scaled import save_tensors
from wakeful_runtime.engine.loader.checkpoint import map_tensors
from wakeful_runtime.engine.loader.quantization import QuantizationConfig


def random_weights(*shape):
    """Their sizes span all of FP8's exponents, and differ from block to block."""
    generator = torch.Generator().manual_seed(0)
    sizes = 2 * torch.randn(shape, generator=generator) + torch.linspace(-5, -3, shape[-1])
    return torch.randn(shape, generator=generator) * sizes.exp()


def gathered(folder, config, tensors):
    # A new file leaves the arrays that map an earlier one as they are.
    (folder / "model.safetensors").unlink(missing_ok=True)
    save_tensors(tensors, folder)
    return QuantizationConfig.of({"quantization_config": config}).gather(map_tensors(folder))


def round_trip(folder, writer, weights):
    """Returns the packed matrix, and the weights that it stands for."""
    tensors, rounded = writer(weights)
    found = gathered(folder, writer.config, {f"a.{name}": x for name, x in tensors.items()})
    assert list(found) == ["a.weight"]
    return found["a.weight"], rounded.detach().numpy()
