"""Random vision encoders for the tiny language models, written with no torch, and images."""

import base64
import io
import json
from pathlib import Path

import gguf
import numpy as np
import PIL.Image
from safetensors.numpy import load_file, save_file

from tests.tiny_gguf import write_tensors

IMAGE_TOKEN = "<image>"
PATCH, SIDE = 16, 64
"""LLaVA scales every image to a square of `SIDE` pixels, with a token for each patch."""

_WIDTH = 32


def noise(width, height, seed=0):
    shape = (height, width, 3)
    return PIL.Image.fromarray(np.random.default_rng(seed).integers(0, 256, shape, np.uint8))


def file_of(pixels, format_="PNG", **options):
    file = io.BytesIO()
    pixels.save(file, format_, **options)
    return file.getvalue()


def url_of(pixels, format_="PNG", **options):
    encoded = base64.b64encode(file_of(pixels, format_, **options)).decode()
    return f"data:image/{format_.lower()};base64,{encoded}"


def write_projector(path, text_width=64, *, has_vision=True) -> Path:
    """An mmproj file in Pixtral's layout: a token for each patch, and one after each row."""
    squares = ("attn_q", "attn_k", "attn_v", "attn_out", "ffn_gate", "ffn_up", "ffn_down")
    shapes = {f"v.blk.0.{name}.weight": (_WIDTH, _WIDTH) for name in squares}
    shapes |= {f"v.{name}.weight": (_WIDTH,) for name in ("pre_ln", "blk.0.ln1", "blk.0.ln2")}
    shapes |= {
        "v.patch_embd.weight": (_WIDTH, 3, PATCH, PATCH),
        "v.token_embd.img_break": (text_width,),
        "mm.1.weight": (text_width, _WIDTH),
        "mm.2.weight": (text_width, text_width),
    }
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_clip_has_vision_encoder(has_vision)
    writer.add_clip_projector_type(gguf.VisionProjectorType.PIXTRAL)
    writer.add_vision_projection_dim(text_width)
    writer.add_vision_image_size(SIDE)
    writer.add_vision_patch_size(PATCH)
    writer.add_vision_embedding_length(_WIDTH)
    writer.add_vision_feed_forward_length(_WIDTH)
    writer.add_vision_block_count(1)
    writer.add_vision_head_count(1)
    writer.add_vision_attention_layernorm_eps(1e-5)
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    writer.add_vision_use_silu(True)
    return write_tensors(writer, _random(shapes))


def turn_into_llava(folder) -> Path:
    """Gives a CLIP tower to a Llama checkpoint whose tokenizer has `IMAGE_TOKEN`."""
    text = json.loads((folder / "config.json").read_text())
    added = json.loads((folder / "tokenizer.json").read_text())["added_tokens"]
    tower = {"model_type": "clip_vision_model", "image_size": SIDE, "patch_size": PATCH}
    tower |= {"hidden_size": _WIDTH, "intermediate_size": _WIDTH}
    tower |= {"num_hidden_layers": 1, "num_attention_heads": 1}
    config = {
        "model_type": "llava",
        "architectures": ["LlavaForConditionalGeneration"],
        "dtype": "float32",
        "text_config": text,
        "vision_config": tower,
        "vision_feature_layer": -1,
        "image_token_index": next(each["id"] for each in added if each["content"] == IMAGE_TOKEN),
    }
    scaling = {"size": {"shortest_edge": SIDE}, "crop_size": {"height": SIDE, "width": SIDE}}
    processor = {"processor_class": "LlavaProcessor", "patch_size": PATCH}
    processor |= {"vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
    for name, content in {
        "config": config,
        "preprocessor_config": scaling | {"image_processor_type": "CLIPImageProcessor"},
        "processor_config": processor,
    }.items():
        (folder / f"{name}.json").write_text(json.dumps(content))

    root, width = "vision_tower.vision_model", text["hidden_size"]
    layer = f"{root}.encoder.layers.0"
    squares = [*(f"self_attn.{x}_proj" for x in ("q", "k", "v", "out")), "mlp.fc1", "mlp.fc2"]
    norms = [f"{root}.pre_layrnorm", f"{root}.post_layernorm"]
    norms += [f"{layer}.layer_norm1", f"{layer}.layer_norm2"]
    modules = {f"{layer}.{name}": (_WIDTH, _WIDTH) for name in squares}
    modules |= dict.fromkeys(norms, (_WIDTH,))
    modules["multi_modal_projector.linear_1"] = (width, _WIDTH)
    modules["multi_modal_projector.linear_2"] = (width, width)
    shapes = {f"{name}.weight": shape for name, shape in modules.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in modules.items()}
    shapes |= {
        f"{root}.embeddings.class_embedding": (_WIDTH,),
        f"{root}.embeddings.patch_embedding.weight": (_WIDTH, 3, PATCH, PATCH),
        f"{root}.embeddings.position_embedding.weight": ((SIDE // PATCH) ** 2 + 1, _WIDTH),
    }
    weights = load_file(folder / "model.safetensors")
    weights = {f"language_model.{name}": each for name, each in weights.items()} | _random(shapes)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def _random(shapes):
    random = np.random.default_rng(0)
    return {
        name: random.standard_normal(shape, np.float32) / float(np.prod(shape[1:])) ** 0.5
        for name, shape in shapes.items()
    }
