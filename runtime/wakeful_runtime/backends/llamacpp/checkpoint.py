"""Fetches an endpoint's GGUF files, and derives the model's properties from their headers."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from wakeful_api.contract.adapters import AdapterSource
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.resource.running import DraftModel
from wakeful_api.resource.status import Task
from wakeful_runtime.backends.llamacpp.header import GgufHeader, read_header
from wakeful_runtime.model_store.adapters import AdapterStore, StoredAdapter
from wakeful_runtime.model_store.gguf_files import StoredGguf, beside, fetch_gguf
from wakeful_runtime.model_store.store import ModelStore
from wakeful_runtime.utils.errors import unsupported_model

_RANK_POOLING = 4
_HAS_VISION = "clip.has_vision_encoder"
_FLOAT_TYPES = {0: "float32", 1: "float16", 32: "bfloat16"}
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
    """The first file's metadata, with the tensors of all the files."""

    @classmethod
    def fetch(
        cls,
        store: ModelStore,
        model: str,
        revision: str | None,
        *,
        is_adapter: bool = False,
        with_projector: bool = False,
    ) -> Self:
        stored = fetch_gguf(store, model, revision, with_projector=with_projector)
        header = read_header(stored.paths[0], model)
        for path in stored.paths[1:]:
            header.tensors.update(read_header(path, path.name).tensors)
        found_adapter = header.values.get("general.type") == "adapter"
        if header.architecture == "clip":
            raise unsupported_model(
                f"{model} is a vision model's projector. Name the model's own file, and"
                " give this one to --mmproj."
            )
        if found_adapter and not is_adapter:
            raise unsupported_model(
                f"{model} is a LoRA adapter. Name its base model, and put this one in adapters."
            )
        if is_adapter and not found_adapter:
            raise unsupported_model(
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
        """Empty for a quantized model, because the file does not name the original dtype."""
        return _FLOAT_TYPES.get(self.header.values.get("general.file_type", -1), "")

    @property
    def quantization(self) -> str | None:
        kind = self.header.values.get("general.file_type")
        return None if self.dtype or kind is None else _QUANTIZED_TYPES.get(kind, f"type {kind}")

    @property
    def original_bytes(self) -> int:
        """The size before quantization, assuming that the model was published in 16 bits."""
        parameters = sum(map(math.prod, self.header.tensors.values()))
        return self.stored.size if self.dtype else 2 * parameters

    @property
    def kv_bytes_per_token(self) -> int:
        """An upper bound, and 0 for a model that has no KV cache."""
        number = self.header.number
        heads = number("attention.head_count")
        width = number("embedding_length") // heads if heads else 0
        widths = (number(f"attention.{each}_length") or width for each in ("key", "value"))
        kv_heads = number("attention.head_count_kv") or heads
        return 2 * number("block_count") * kv_heads * sum(widths)


@dataclass(frozen=True, slots=True)
class GgufFiles:
    model: GgufModel
    adapters: dict[str, Path]
    """By digest, in the order of the server's ids."""
    draft: GgufModel | None
    projector: GgufModel | None = None
    """A vision model's encoder, which llama.cpp keeps in an `mmproj` file."""

    @classmethod
    def fetch(
        cls,
        store: ModelStore,
        settings: RuntimeSettings,
        projector: str | bool = False,
        adapters: AdapterStore | None = None,
    ) -> Self:
        """`projector` is its name, or whether to look for one beside the model."""
        # The small files come first, so that a mistake in one does not waste a large download.
        adapters = adapters or AdapterStore(store, settings.adapters)
        adapters.fetch_initial(_fetch_adapter)
        draft = None
        if isinstance(speculate := settings.speculate, DraftModel):
            draft = GgufModel.fetch(store, speculate.model, speculate.revision)
        named = _named_projector(store, settings, projector) if isinstance(projector, str) else None
        model = GgufModel.fetch(
            store, settings.model, settings.revision, with_projector=projector is True
        )
        adapters.load_initial(listed := _AdapterList(model.header))
        return cls(model, listed.paths, draft, named or _projector_of(model))


def _named_projector(store: ModelStore, settings: RuntimeSettings, name: str) -> GgufModel:
    stored = fetch_gguf(store, *beside(name, settings.model, settings.revision))
    if not (header := read_header(stored.paths[0], name)).values.get(_HAS_VISION):
        raise unsupported_model(f"{name} has no vision encoder. Give --mmproj an mmproj file.")
    return GgufModel(stored, header)


def _projector_of(model: GgufModel) -> GgufModel | None:
    """Passes over an mmproj file that is only for sound."""
    if not (stored := model.stored.projector):
        return None
    header = read_header(stored.paths[0], stored.paths[0].name)
    return GgufModel(stored, header) if header.values.get(_HAS_VISION) else None


def _fetch_adapter(store: ModelStore, source: AdapterSource) -> StoredAdapter:
    stored = GgufModel.fetch(store, source.model, source.revision, is_adapter=True).stored
    return StoredAdapter(stored.paths[0], stored.paths, is_local=stored.commit is None)


class _AdapterList:
    """An `AdapterLoader` that lists the files for the command line, which is their only way in."""

    def __init__(self, model: GgufHeader) -> None:
        self.paths: dict[str, Path] = {}
        self._model = model

    def load(self, digest: str, name: str, path: Path) -> None:
        if mismatch := _adapter_mismatch(read_header(path, path.name), self._model):
            raise unsupported_model(
                f"The adapter {name} does not fit the model: {mismatch}. Name one that was made"
                " for it."
            )
        self.paths[digest] = path

    def unload(self, digest: str) -> None:
        raise NotImplementedError("llama-server keeps its adapters until it stops")


def _adapter_mismatch(adapter: GgufHeader, model: GgufHeader) -> str | None:
    """llama-server crashes on an adapter that does not fit, often before it has logged why."""
    if adapter.architecture != model.architecture:
        return f"it is for {adapter.architecture!r}, not {model.architecture!r}"
    for name, lora_a in adapter.tensors.items():
        base = name.removesuffix(".lora_a")
        if not (lora_b := adapter.tensors.get(f"{base}.lora_b")):
            continue
        if base not in model.tensors:
            return f"the model has no {base}"
        shape = lora_a[:1] + lora_b[1:2]
        if base == "token_embd.weight":  # The embedding's adapter is stored transposed.
            shape = lora_b[1:2] + lora_a[1:2]
        if shape != model.tensors[base][:2]:
            return f"its {base} is shaped {shape}, and the model's {model.tensors[base][:2]}"
    return None
