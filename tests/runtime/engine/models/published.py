"""Tiny random checkpoints that are laid out as a family's real repositories are."""

import copy
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pytest
import torch
import transformers
from packaging.version import Version
from safetensors.torch import load_file, save_file

from tests.tiny_models import BOS_ID, CONTEXT_LENGTH, EOS_ID, PAD_ID, VOCAB_SIZE, write_tokenizer

TINY = {
    "vocab_size": VOCAB_SIZE,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": CONTEXT_LENGTH,
    "pad_token_id": PAD_ID,
    "bos_token_id": BOS_ID,
    "eos_token_id": EOS_ID,
}
"""The fields of a language model that nearly every family has."""

_NUM_SHARDS = 3
IS_OLD_TRANSFORMERS = Version(transformers.__version__) < Version("5.27")


def needs_pinned_transformers(difference):
    """The GPU check also runs on hosts with an older transformers than the pinned one."""
    reason = f"transformers {transformers.__version__} {difference}"
    return pytest.mark.skipif(IS_OLD_TRANSFORMERS, reason=reason)


@dataclass(frozen=True)
class Checkpoint:
    model_type: str
    fields: dict
    """config.json as the repository has it. A wrapper's has `text_config` and `vision_config`."""
    tensor_names: Sequence[str] = ()
    """Some names from the real repository, which the written files must have."""
    edit: Callable[[dict[str, torch.Tensor]], None] | None = None
    """Changes the tensors in place, where the repository differs from what transformers saves."""
    is_resaved: bool = False
    """Whether config.json is as today's transformers writes it, which a fine-tuned model's is."""
    noise: float = 0.15

    def having(self, **fields):
        """Returns a checkpoint with other fields in its language model."""
        if "text_config" in self.fields:
            fields = {"text_config": self.fields["text_config"] | fields}
        return replace(self, fields=self.fields | fields, tensor_names=())

    def write(self, folder: Path) -> "WrittenCheckpoint":
        if IS_OLD_TRANSFORMERS and self.model_type not in transformers.CONFIG_MAPPING:
            pytest.skip(f"transformers {transformers.__version__} has no {self.model_type}")
        folder.mkdir(parents=True, exist_ok=True)
        fields = {"model_type": self.model_type, "torch_dtype": "float32"} | self.fields
        (folder / "config.json").write_text(json.dumps(fields))
        model = self._random_model(transformers.AutoConfig.from_pretrained(folder))
        model.save_pretrained(folder)
        if not self.is_resaved:
            fields = {"architectures": [type(model).__name__]} | fields
            (folder / "config.json").write_text(json.dumps(fields))
        single = folder / "model.safetensors"
        tensors = {name: tensor.clone() for name, tensor in load_file(single).items()}
        single.unlink()
        if self.edit:
            self.edit(tensors)
        missing = set(self.tensor_names) - set(tensors)
        assert not missing, f"{missing} are not among {sorted(tensors)}"
        _save_shards(tensors, folder)
        write_tokenizer(folder)
        return WrittenCheckpoint(folder)

    def _random_model(self, config):
        with torch.random.fork_rng(), torch.no_grad():
            torch.manual_seed(0)
            model = _auto_class(config).from_config(config)
            # As initialised, biases are 0, norms 1 and attention nearly even, which hides mistakes.
            stored = {tensor.data_ptr(): tensor for tensor in model.state_dict().values()}
            for tensor in stored.values():
                if tensor.is_floating_point():
                    tensor.add_(torch.randn_like(tensor), alpha=self.noise)
        return model


@dataclass(frozen=True)
class WrittenCheckpoint:
    folder: Path

    @cached_property
    def model(self):
        """transformers' reading of the files, in float32."""
        auto = _auto_class(transformers.AutoConfig.from_pretrained(self.folder))
        model, report = auto.from_pretrained(
            self.folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
        )
        assert not report["missing_keys"]
        return model

    def copy_of_model(self):
        return copy.deepcopy(self.model)


def _auto_class(config):
    if type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def _save_shards(tensors, folder):
    """Deals the tensors out in turn, so that those of one layer lie in different files."""
    files = [f"model-{n + 1:05}-of-{_NUM_SHARDS:05}.safetensors" for n in range(_NUM_SHARDS)]
    weight_map = {name: files[n % _NUM_SHARDS] for n, name in enumerate(sorted(tensors))}
    for file in files:
        own = {name: x.contiguous() for name, x in tensors.items() if weight_map[name] == file}
        save_file(own, folder / file, {"format": "pt"})
    index = {"metadata": {}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
