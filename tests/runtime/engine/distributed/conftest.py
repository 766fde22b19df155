from tests.runtime.engine.checkpoints import tiny
from tests.runtime.engine.multimodal.conftest import seeing

__all__ = ["seeing", "tiny"]
