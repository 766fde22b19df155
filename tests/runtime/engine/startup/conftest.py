from tests.runtime.engine.multimodal.vision_models import vision_model

__all__ = ["vision_model"]
