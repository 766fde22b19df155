"""Reads the SentencePiece file of a decoder that borrows T5's tokenizer class, as rinna's do.

transformers would build T5's tokenizer, which collapses spaces, has no byte fallback and ends
every prompt with EOS. These models were trained on what the file itself says.
"""

from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers

_FILE = "spiece.model"
_SPACE = "▁"
_DEFAULT_NAMES = {"unk_token": "unk_piece", "bos_token": "bos_piece", "eos_token": "eos_piece"}


def applies(folder: Path, config: dict[str, Any], model: dict[str, Any]) -> bool:
    is_t5 = (config.get("tokenizer_class") or model.get("tokenizer_class") or "").startswith("T5")
    is_decoder = not model.get("is_encoder_decoder") and "t5" not in model.get("model_type", "")
    is_only_file = (folder / _FILE).is_file() and not (folder / "tokenizer.json").is_file()
    return is_t5 and is_decoder and is_only_file


def load(
    folder: Path, config: dict[str, Any], named: dict[str, str]
) -> tuple[Tokenizer, dict[str, str]]:
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    proto = ModelProto.FromString((folder / _FILE).read_bytes())
    trainer, types = proto.trainer_spec, proto.SentencePiece
    if trainer.model_type != trainer.UNIGRAM:
        raise ValueError(f"its {_FILE} is not a unigram model")
    # Byte pieces get the lowest score, so that the literal text "<0x41>" does not match one.
    lowest = 10 * min(piece.score for piece in proto.pieces) - 1
    scores = {types.BYTE: lowest, types.UNUSED: lowest}
    pieces = [(piece.piece, scores.get(piece.type, piece.score)) for piece in proto.pieces]
    tokenizer = Tokenizer(models.Unigram(pieces, trainer.unk_id, trainer.byte_fallback))
    tokenizer.normalizer = _normalizer(proto.normalizer_spec, bool(config.get("do_lower_case")))
    strip = [decoders.Strip(" ", left=1)] if proto.normalizer_spec.add_dummy_prefix else []
    tokenizer.decoder = decoders.Sequence(decoder_stages() + strip)

    defaults = {name: getattr(trainer, field) for name, field in _DEFAULT_NAMES.items()}
    named = defaults | named
    named = {name: text for name, text in named.items() if tokenizer.token_to_id(text) is not None}
    special = [each.piece for each in proto.pieces if each.type in (types.CONTROL, types.UNKNOWN)]
    special += named.values()
    tokenizer.add_special_tokens([AddedToken(text, normalized=False) for text in special])
    return tokenizer, named


def decoder_stages() -> list[decoders.Decoder]:
    return [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]


def _normalizer(spec: Any, lowercase: bool) -> normalizers.Normalizer:
    stages: list[normalizers.Normalizer] = [normalizers.Lowercase()] if lowercase else []
    if spec.precompiled_charsmap:
        stages.append(normalizers.Precompiled(spec.precompiled_charsmap))
    if spec.remove_extra_whitespaces:
        stages.append(normalizers.Replace(Regex(r"\A +| +\z| (?= )"), ""))
    if spec.add_dummy_prefix:
        stages.append(normalizers.Prepend(_SPACE))
    return normalizers.Sequence([*stages, normalizers.Replace(" ", _SPACE)])
