from tests.runtime.engine.multimodal.conftest import seeing

__all__ = ["seeing"]
