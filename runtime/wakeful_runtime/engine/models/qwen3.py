"""Qwen3: Qwen2 with an RMS norm on each query and key head."""

from typing import ClassVar

from pydantic import PositiveInt

from wakeful_runtime.engine.models.llama import LlamaForCausalLM
from wakeful_runtime.engine.models.qwen2 import Qwen2Config


class Qwen3Config(Qwen2Config):
    head_dim: PositiveInt | None = 128

    has_qk_norm: ClassVar[bool] = True


class Qwen3ForCausalLM(LlamaForCausalLM):
    config_class = Qwen3Config
