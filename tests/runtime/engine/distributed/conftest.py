from tests.runtime.engine.models.conftest import tiny
from tests.runtime.engine.multimodal.conftest import seeing

__all__ = ["seeing", "tiny"]
