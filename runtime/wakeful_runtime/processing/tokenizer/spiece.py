"""Reads the SentencePiece file of a decoder that borrows T5's tokenizer class, as rinna's do.

transformers would make T5's tokenizer of it, which squeezes spaces, has no byte fallback and ends
every prompt with EOS. These models were trained on what the file itself says.
"""

from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers

_FILE = "spiece.model"
_SPACE = "▁"
_DEFAULT_NAMES = {"unk_token": "unk_piece", "bos_token": "bos_piece", "eos_token": "eos_piece"}


def is_alone(folder: Path, config: dict[str, Any], model: dict[str, Any]) -> bool:
    is_t5s = (config.get("tokenizer_class") or model.get("tokenizer_class") or "").startswith("T5")
    is_decoder = not model.get("is_encoder_decoder") and "t5" not in model.get("model_type", "")
    has_only_it = (folder / _FILE).is_file() and not (folder / "tokenizer.json").is_file()
    return is_t5s and is_decoder and has_only_it


def read(
    folder: Path, config: dict[str, Any], named: dict[str, str]
) -> tuple[Tokenizer, dict[str, str]]:
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    file = ModelProto.FromString((folder / _FILE).read_bytes())
    trainer, kinds = file.trainer_spec, file.SentencePiece
    if trainer.model_type != trainer.UNIGRAM:
        raise ValueError(f"its {_FILE} is not a unigram model")
    # A byte's piece is for what no other piece has, and not for text that reads "<0x41>".
    least = 10 * min(piece.score for piece in file.pieces) - 1
    scores = {kinds.BYTE: least, kinds.UNUSED: least}
    pieces = [(piece.piece, scores.get(piece.type, piece.score)) for piece in file.pieces]
    tokenizer = Tokenizer(models.Unigram(pieces, trainer.unk_id, trainer.byte_fallback))
    tokenizer.normalizer = _normalizer(file.normalizer_spec, bool(config.get("do_lower_case")))
    stages = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    stages += [decoders.Strip(" ", left=1)] * file.normalizer_spec.add_dummy_prefix
    tokenizer.decoder = decoders.Sequence(stages)

    defaults = {name: getattr(trainer, field) for name, field in _DEFAULT_NAMES.items()}
    named = {
        name: spelling
        for name, spelling in (defaults | named).items()
        if tokenizer.token_to_id(spelling) is not None
    }
    special = [each.piece for each in file.pieces if each.type in (kinds.CONTROL, kinds.UNKNOWN)]
    tokenizer.add_special_tokens(
        [AddedToken(each, normalized=False) for each in (*special, *named.values())]
    )
    return tokenizer, named


def _normalizer(spec: Any, lowers_case: bool) -> normalizers.Normalizer:
    stages: list[normalizers.Normalizer] = [normalizers.Lowercase()] if lowers_case else []
    if spec.precompiled_charsmap:
        stages.append(normalizers.Precompiled(spec.precompiled_charsmap))
    if spec.remove_extra_whitespaces:
        stages.append(normalizers.Replace(Regex(r"\A +| +\z| (?= )"), ""))
    if spec.add_dummy_prefix:
        stages.append(normalizers.Prepend(_SPACE))
    return normalizers.Sequence([*stages, normalizers.Replace(" ", _SPACE)])
