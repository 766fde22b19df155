"""Tiny checkpoints of the families whose images need more than embeddings, and their processors."""

import json
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from unittest import mock

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tests.runtime.engine.models.published import TINY, Checkpoint

NAMED = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
QWEN_TOKENS = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>"]
GEMMA_TOKENS = ["<start_of_image>", "<image_soft_token>", "<end_of_image>", "<|video|>"]
MISTRAL_TOKENS = ["[IMG_BREAK]", "[IMG]", "[IMG_END]", "[PAD]"]
OPENER, IMAGE, CLOSER, VIDEO = range(3, 7)

_TEXT = TINY | {"vocab_size": 272, "max_position_embeddings": 1024}
_TEXT |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


@dataclass(frozen=True)
class VisionModel:
    checkpoint: Checkpoint
    special_tokens: list[str]
    image_text: str
    """What the chat template writes for an image."""
    image_processor: dict
    """As in preprocessor_config.json."""

    def write(self, folder):
        written = self.checkpoint.write(folder)
        template = (
            "{% for message in messages %}<s>{{ message.role + '\\n' }}"
            "{% if message.content is string %}{{ message.content }}{% else %}"
            "{% for part in message.content %}"
            f"{{{{ '{self.image_text}' if part.type == 'image' else part.text }}}}"
            "{% endfor %}{% endif %}</s>{% endfor %}<s>model"
        )
        (folder / "chat_template.jinja").unlink()
        self._tokenizer().save_pretrained(folder)
        (folder / "chat_template.json").write_text(json.dumps({"chat_template": template}))
        (folder / "preprocessor_config.json").write_text(json.dumps(self.image_processor))
        return WrittenModel(folder, written.model, template)

    def _tokenizer(self):
        special = [*NAMED.values(), *self.special_tokens]
        # Gemma's processor writes newlines around an image, which merge with the text's.
        pieces = [*special, *sorted(pre_tokenizers.ByteLevel.alphabet()), "ĊĊ", "ĊĊĊ"]
        vocab = {piece: id_ for id_, piece in enumerate(pieces)}
        tokenizer = Tokenizer(models.BPE(vocab, [("Ċ", "Ċ"), ("ĊĊ", "Ċ")]))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.decoder = decoders.ByteLevel()
        tokenizer.add_special_tokens(special)
        named = {"image_token": special[IMAGE]}
        if self.special_tokens == GEMMA_TOKENS:
            named |= {"boi_token": special[OPENER], "eoi_token": special[CLOSER]}
            named |= dict.fromkeys(("audio_token", "boa_token", "eoa_token"), special[VIDEO])
        return transformers.PreTrainedTokenizerFast(
            tokenizer_object=tokenizer, extra_special_tokens=named, **NAMED
        )


@dataclass(frozen=True)
class WrittenModel:
    folder: Path
    model: torch.nn.Module
    template: str

    @cached_property
    def processor(self):
        """transformers' own. Only its parts for video and its import of one helper are left out,
        since those need torchvision."""
        config, folder = self.model.config, self.folder
        parts = {"tokenizer": transformers.AutoTokenizer.from_pretrained(folder)}
        match config.model_type:
            case "gemma3":
                names = "Gemma3Processor", "Gemma3ImageProcessorPil"
                parts["image_seq_length"] = config.mm_tokens_per_image
            case "gemma4" | "gemma4_unified":
                names = "Gemma4Processor", "Gemma4ImageProcessorPil"
                parts |= {"video_processor": None, "feature_extractor": None}
            case "mistral3":
                parts |= {"patch_size": config.vision_config.patch_size, "spatial_merge_size": 2}
                for_images = transformers.PixtralImageProcessorPil.from_pretrained(folder)
                return _pixtral_processor()(for_images, **parts)
            case "qwen2_vl":
                names = "Qwen2VLProcessor", "Qwen2VLImageProcessorPil"
            case "qwen2_5_vl":
                names = "Qwen2_5_VLProcessor", "Qwen2VLImageProcessorPil"
            case _:
                names = "Qwen3VLProcessor", "Qwen2VLImageProcessorPil"
        whole, for_images = (getattr(transformers, name) for name in names)
        with mock.patch.object(whole, "check_argument_for_proper_class"):
            return whole(image_processor=for_images.from_pretrained(folder), **parts)

    def inputs(self, content):
        """For a user's message of texts and Pillow's images."""
        parts = [
            {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}
            for part in content
        ]
        text = self.processor.tokenizer.apply_chat_template(
            [{"role": "user", "content": parts}], chat_template=self.template, tokenize=False
        )
        images = [part for part in content if not isinstance(part, str)]
        return self.processor(images=images or None, text=text, return_tensors="pt")

    @torch.inference_mode()
    def logprobs(self, content, answer):
        """Those of the whole vocabulary, before each token of the answer."""
        inputs, answer = dict(self.inputs(content)), torch.tensor([answer])
        del inputs["attention_mask"]
        inputs["input_ids"] = torch.cat([inputs["input_ids"], answer], 1)
        for name in inputs.keys() & {"token_type_ids", "mm_token_type_ids"}:
            inputs[name] = torch.cat([inputs[name], torch.zeros_like(answer)], 1)
        if self.model.config.model_type == "gemma4_unified" and "pixel_values" in inputs:
            inputs |= _merged_patches(inputs["pixel_values"], inputs["image_position_ids"])
            # Left to itself, `forward` differs from `generate` in the layers with full attention.
            types = inputs["mm_token_type_ids"]
            embeddings = torch.empty(*types.shape, 1)
            inputs["attention_mask"] = self.model.create_masks_for_generate(
                self.model.config, embeddings, None, None, None, mm_token_type_ids=types
            )
        self.model.model.rope_deltas = None
        logits = self.model(**inputs, use_cache=False).logits[0]
        return logits[-answer.shape[1] - 1 : -1].log_softmax(-1).numpy()


def _pixtral_processor():
    name = "transformers.models.pixtral.image_processing_pixtral"
    with mock.patch.dict("sys.modules", {name: mock.Mock()}):
        from transformers.models.pixtral.processing_pixtral import PixtralProcessor
    return PixtralProcessor


def _merged_patches(patches, positions):
    """What Gemma 4 Unified's processor does after Gemma 4's, with transformers' own functions."""
    name = "transformers.models.gemma4_unified.image_processing_gemma4_unified"
    with mock.patch.dict("sys.modules", {"torchvision.transforms.v2": mock.Mock()}):
        unified = import_module(name)
    images = []
    for pixels, places in zip(patches, positions, strict=True):
        count = int((places[:, 0] >= 0).sum())
        merged = unified.patches_merge(pixels[:count], places[:count], count // 9)
        images.append(unified.pad_along_first_dim(*merged, len(pixels) // 9))
    patches, positions = map(torch.stack, zip(*images, strict=True))
    return {"pixel_values": patches, "image_position_ids": positions}


def _qwen(model_type, text, vision):
    fields = {"image_token_id": IMAGE, "video_token_id": VIDEO}
    fields |= {"vision_start_token_id": OPENER, "vision_end_token_id": CLOSER}
    # The older ones have their language model's fields at the top level.
    fields |= _TEXT | text if model_type.startswith("qwen2") else {"text_config": _TEXT | text}
    tower = {"depth": 2, "num_heads": 2, "hidden_size": 16, "intermediate_size": 16}
    tower |= {"patch_size": 4, "spatial_merge_size": 2, "out_hidden_size": 64}
    processor = {"image_processor_type": "Qwen2VLImageProcessorFast", "patch_size": 4}
    processor |= {"size": {"shortest_edge": 256, "longest_edge": 16_777_216}, "merge_size": 2}
    checkpoint = Checkpoint(model_type, fields | {"vision_config": tower | vision})
    return VisionModel(checkpoint, QWEN_TOKENS, "".join(QWEN_TOKENS[:3]), processor)


def _gemma4(model_type, text, vision):
    text = _TEXT | {"head_dim": 16, "global_head_dim": 32, "sliding_window": 24} | text
    text |= {"layer_types": ["sliding_attention", "full_attention"] * 2, "num_hidden_layers": 4}
    fields = {"text_config": text, "vision_config": vision | {"patch_size": 2}}
    fields |= {"boi_token_id": OPENER, "image_token_id": IMAGE, "eoi_token_id": CLOSER}
    processor = {"image_processor_type": "Gemma4ImageProcessor", "patch_size": 2}
    processor |= {"max_soft_tokens": 140}
    checkpoint = Checkpoint(model_type, fields, edit=_set_clipping)
    return VisionModel(checkpoint, GEMMA_TOKENS, "<image_soft_token>", processor)


def _nest_tower(tensors):
    """As transformers 4 named them."""
    for name in [each for each in tensors if each.startswith("vision_tower.")]:
        inner = name.removeprefix("vision_tower.").removeprefix("vision_model.")
        tensors[f"vision_tower.vision_model.{inner}"] = tensors.pop(name)


def _set_clipping(tensors):
    for name, tensor in tensors.items():
        if name.endswith(("put_min", "put_max")):
            tensor.fill_(-2 if name.endswith("min") else 2)


_TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
_TOWER |= {"num_attention_heads": 2, "patch_size": 4}
_GEMMA4_TOWER = _TOWER | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 1024}
_MROPE = {"mrope_interleaved": True, "rope_type": "default", "rope_theta": 300.0}
_QWEN2 = {"rope_scaling": {"type": "mrope", "mrope_section": [2, 3, 3]}, "rope_theta": 300.0}
_QWEN3 = {"head_dim": 32, "num_hidden_layers": 3}
_QWEN3 |= {"rope_parameters": _MROPE | {"mrope_section": [6, 5, 5]}}
_DEEPSTACK = {"num_position_embeddings": 16, "deepstack_visual_indexes": [0, 1]}
_QWEN3_5 = {"head_dim": 64, "layer_types": ["linear_attention", "full_attention"]}
_QWEN3_5 |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
_QWEN3_5 |= {"linear_key_head_dim": 16, "linear_value_head_dim": 16}
_QWEN3_5 |= {
    "rope_parameters": _MROPE | {"mrope_section": [3, 3, 2], "partial_rotary_factor": 0.25}
}
_NO_DEEPSTACK = _DEEPSTACK | {"deepstack_visual_indexes": []}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_GEMMA3 = {"head_dim": 16, "query_pre_attn_scalar": 16, "sliding_window": 24}
_GEMMA3 |= {"model_type": "gemma3_text", "num_hidden_layers": 3, "sliding_window_pattern": 2}

MODELS = {
    "Qwen2-VL": _qwen("qwen2_vl", _QWEN2, {"embed_dim": 16, "hidden_size": 64}),
    "Qwen2.5-VL": _qwen("qwen2_5_vl", _QWEN2, {"window_size": 16, "fullatt_block_indexes": [1]}),
    "Qwen3-VL": _qwen("qwen3_vl", _QWEN3, _DEEPSTACK),
    "Qwen3-VL MoE": _qwen("qwen3_vl_moe", _QWEN3 | _EXPERTS, _DEEPSTACK),
    "Qwen3.5": _qwen("qwen3_5", _QWEN3_5, _NO_DEEPSTACK),
    "Qwen3.5 MoE": _qwen(
        "qwen3_5_moe", _QWEN3_5 | _EXPERTS | {"shared_expert_intermediate_size": 32}, _NO_DEEPSTACK
    ),
    "Gemma 3": VisionModel(
        Checkpoint(
            "gemma3",
            {
                "text_config": _TEXT | _GEMMA3,
                "vision_config": _TOWER | {"image_size": 56, "vision_use_head": False},
                "mm_tokens_per_image": 49,
                "boi_token_index": OPENER,
                "image_token_index": IMAGE,
                "eoi_token_index": CLOSER,
            },
            tensor_names=["vision_tower.vision_model.embeddings.patch_embedding.weight"],
            edit=_nest_tower,
        ),
        GEMMA_TOKENS,
        "<start_of_image>",
        {"image_processor_type": "Gemma3ImageProcessor", "size": {"height": 56, "width": 56}},
    ),
    "Gemma 4 E2B": _gemma4(
        "gemma4",
        {
            "hidden_size_per_layer_input": 16,
            "vocab_size_per_layer_input": 272,
            "num_kv_shared_layers": 2,
        },
        _GEMMA4_TOWER | {"use_clipped_linears": True},
    ),
    "Gemma 4 31B": _gemma4(
        "gemma4",
        {"hidden_size_per_layer_input": 0, "use_bidirectional_attention": "vision"},
        _GEMMA4_TOWER | {"standardize": True},
    ),
    "Gemma 4 12B": _gemma4("gemma4_unified", {}, {"mm_embed_dim": 32, "output_proj_dims": 32}),
    "Mistral 3": VisionModel(
        Checkpoint(
            "mistral3",
            {
                "text_config": _TEXT | {"model_type": "mistral", "sliding_window": None},
                "vision_config": _TOWER | {"model_type": "pixtral", "head_dim": 8},
                "image_token_index": IMAGE,
                "spatial_merge_size": 2,
            },
            tensor_names=["vision_tower.transformer.layers.0.attention.q_proj.weight"],
        ),
        MISTRAL_TOKENS,
        "[IMG]",
        {"image_processor_type": "PixtralImageProcessorFast", "size": {"longest_edge": 400}},
    ),
}
