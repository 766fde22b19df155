"""The GGUF files of an endpoint, fetched and looked into, and what follows from them."""

import hashlib
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.resource.running import DraftModel
from wakeful_api.resource.status import FailureReason, Task
from wakeful_runtime.backends.llamacpp.header import GgufHeader, read_header
from wakeful_runtime.model_store.gguf_files import StoredGguf, fetch_gguf
from wakeful_runtime.model_store.store import ModelStore

_RANK_POOLING = 4
_DECIDE_THE_TOKENS = {"rope_scaling", "chat_template", "prompt", "defaults", "engine_args"}
_PLAIN_TYPES = {0: "float32", 1: "float16", 32: "bfloat16"}
# fmt: off
_QUANTIZED_TYPES = {
    2: "Q4_0", 3: "Q4_1", 7: "Q8_0", 8: "Q5_0", 9: "Q5_1", 10: "Q2_K", 11: "Q3_K_S", 12: "Q3_K_M",
    13: "Q3_K_L", 14: "Q4_K_S", 15: "Q4_K_M", 16: "Q5_K_S", 17: "Q5_K_M", 18: "Q6_K",
    19: "IQ2_XXS", 20: "IQ2_XS", 21: "Q2_K_S", 22: "IQ3_XS", 23: "IQ3_XXS", 24: "IQ1_S",
    25: "IQ4_NL", 26: "IQ3_S", 27: "IQ3_M", 28: "IQ2_S", 29: "IQ2_M", 30: "IQ4_XS", 31: "IQ1_M",
    36: "TQ1_0", 37: "TQ2_0", 38: "MXFP4_MOE",
}
# fmt: on


@dataclass(frozen=True, slots=True)
class GgufModel:
    stored: StoredGguf
    header: GgufHeader
    """With the tensors of all its files."""

    @classmethod
    def fetch(cls, store: ModelStore, model: str, revision: str | None, kind: str) -> Self:
        stored = fetch_gguf(store, model, revision)
        header = read_header(stored.paths[0], model)
        for path in stored.paths[1:]:
            header.tensors.update(read_header(path, path.name).tensors)
        found = header.values.get("general.type")
        if header.architecture == "clip":
            raise _unsupported(f"{model} is a vision model's projector. Name the model's own file.")
        if found == "adapter" != kind:
            raise _unsupported(
                f"{model} is a LoRA adapter. Name its base model, and put this one in adapters."
            )
        if kind == "adapter" != found:
            raise _unsupported(
                f"{model} is no LoRA adapter. Make one with convert_lora_to_gguf.py."
            )
        return cls(stored, header)

    @property
    def path(self) -> Path:
        return self.stored.paths[0]

    @property
    def task(self) -> Task:
        header, pooling = self.header, self.header.number("pooling_type")
        if pooling == _RANK_POOLING or header.tensors.keys() & {"cls.weight", "cls.output.weight"}:
            return Task.RERANK
        is_causal = header.values.get(f"{header.architecture}.attention.causal", True)
        return Task.GENERATE if is_causal and not pooling else Task.EMBED

    @property
    def dtype(self) -> str:
        """Empty if it is quantized: the file does not say from what."""
        return _PLAIN_TYPES.get(self.header.values.get("general.file_type", -1), "")

    @property
    def quantization(self) -> str | None:
        kind = self.header.values.get("general.file_type")
        return None if self.dtype or kind is None else _QUANTIZED_TYPES.get(kind, f"type {kind}")

    @property
    def original_bytes(self) -> int:
        """Models are published in 16 bits."""
        parameters = sum(map(math.prod, self.header.tensors.values()))
        return self.stored.size if self.dtype else 2 * parameters

    @property
    def token_bytes(self) -> int:
        """The most that one token takes in the KV cache. 0 for a model that has none."""
        number = self.header.number
        heads = number("attention.head_count")
        width = number("embedding_length") // heads if heads else 0
        widths = (number(f"attention.{each}_length") or width for each in ("key", "value"))
        return (
            2 * number("block_count") * (number("attention.head_count_kv") or heads) * sum(widths)
        )


@dataclass(frozen=True, slots=True)
class GgufFiles:
    model: GgufModel
    adapters: list[GgufModel]
    draft: GgufModel | None

    @classmethod
    def fetch(cls, store: ModelStore, settings: RuntimeSettings) -> Self:
        # Small things first, so that a mistake in one costs no large download.
        adapters = [
            GgufModel.fetch(store, x.model, x.revision, "adapter") for x in settings.adapters
        ]
        draft = None
        if isinstance(wanted := settings.speculate, DraftModel):
            draft = GgufModel.fetch(store, wanted.model, wanted.revision, "model")
        model = GgufModel.fetch(store, settings.model, settings.revision, "model")
        for wish, adapter in zip(settings.adapters, adapters, strict=True):
            if misfit := _misfit(adapter.header, model.header):
                raise _unsupported(
                    f"The adapter {wish.name} does not fit the model: {misfit}. Name one that was"
                    " made for it."
                )
        return cls(model, adapters, draft)

    def fingerprint(self, settings: RuntimeSettings) -> str:
        names = (each.name for each in settings.adapters)
        parts = [
            self.model.stored.identity,
            sorted(zip(names, (each.stored.identity for each in self.adapters), strict=True)),
            settings.model_dump(mode="json", include=_DECIDE_THE_TOKENS, exclude_defaults=True),
        ]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def _misfit(adapter: GgufHeader, model: GgufHeader) -> str | None:
    """llama-server crashes on one, often before it has said why."""
    if adapter.architecture != model.architecture:
        return f"it is for {adapter.architecture!r}, not {model.architecture!r}"
    for name, first in adapter.tensors.items():
        base = name.removesuffix(".lora_a")
        if not (second := adapter.tensors.get(f"{base}.lora_b")):
            continue
        if base not in model.tensors:
            return f"the model has no {base}"
        # That of the embeddings is stored the other way round.
        shape = second[1:2] + first[1:2] if base == "token_embd.weight" else first[:1] + second[1:2]
        if shape != model.tensors[base][:2]:
            return f"its {base} is shaped {shape}, and the model's {model.tensors[base][:2]}"
    return None


def _unsupported(message: str) -> FatalError:
    return FatalError(FailureReason.UNSUPPORTED_MODEL, message)
