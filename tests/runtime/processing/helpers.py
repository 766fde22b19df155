"""Small tokenizers laid out as on the Hub, and ways to drive an output processor."""

import asyncio
import json
from dataclasses import dataclass, field, replace

import numpy as np
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
)
from tokenizers.trainers import BpeTrainer

from tests.runtime.engine.fakes import FakeRunner
from wakeful_api.contract.generation import GenerateRequest
from wakeful_api.contract.tokens import TokenizeRequest
from wakeful_runtime.processing.input.hf import HfPreprocessor
from wakeful_runtime.processing.tokenizer.hf import HfTokenizer

SPECIALS = ["<unk>", "<s>", "</s>"]
BOS, EOS = 1, 2
CORPUS = ["The river runs to the sea, and what does it mean? 1, 2, 3,  4, 56"] * 3
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "{{ message.role }}: {{ message.content | trim }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
QWEN_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def byte_level():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(QWEN_SPLIT), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = BpeTrainer(special_tokens=SPECIALS, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer


def sentencepiece():
    """Marks spaces, falls back to bytes and adds a beginning-of-text token, as Llama 2's does."""
    draft = Tokenizer(models.BPE())
    draft.pre_tokenizer = pre_tokenizers.Metaspace()
    pieces = SPECIALS + [f"<0x{byte:02X}>" for byte in range(256)]
    draft.train_from_iterator(CORPUS, BpeTrainer(special_tokens=pieces, show_progress=False))
    trained = json.loads(draft.to_str())["model"]
    merges = list(map(tuple, trained["merges"]))
    tokenizer = Tokenizer(models.BPE(trained["vocab"], merges, byte_fallback=True))
    tokenizer.add_special_tokens(SPECIALS)
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", left=1),
        ]
    )
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", BOS)]
    )
    return tokenizer


def write_tokenizer(folder, make=byte_level, *, model_type="llama", files=None, **config):
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "unk_token": "<unk>",
        "pad_token": "<unk>",
        "bos_token": "<s>",
        "eos_token": "</s>",
        "chat_template": TEMPLATE,
    } | config
    files = {"config.json": {"model_type": model_type}, "tokenizer_config.json": config} | (
        files or {}
    )
    make().save(str(folder / "tokenizer.json"))
    for name, content in files.items():
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def make_preprocessor(folder, context_length=8192, *, weight_bytes=2**32, **options):
    tokenizer = HfTokenizer(folder)
    size = tokenizer.backend_tokenizer.get_vocab_size()
    info = replace(FakeRunner().info, vocab_size=size, original_weight_bytes=weight_bytes)
    return HfPreprocessor(tokenizer, info, context_length, **options)


def with_tokens(make=byte_level, *, special=(), ordinary=()):
    def make_with_tokens():
        tokenizer = make()
        tokenizer.add_special_tokens(list(special))
        tokenizer.add_tokens([AddedToken(each, normalized=False) for each in ordinary])
        return tokenizer

    return make_with_tokens


def prepare(preprocessor, seed=0, **request):
    return asyncio.run(preprocessor.prepare(GenerateRequest(**request), seed=seed))


def rendered(preprocessor, **request):
    return asyncio.run(preprocessor.tokenize(TokenizeRequest(**request))).text


@dataclass
class CollectedOutput:
    """The deltas of an answer, joined as a client would join them."""

    tokens: list = field(default_factory=list)
    deltas_by_token: list = field(default_factory=list)

    def push(self, output_processor, token, *, is_at_limit=False):
        self.tokens.append(token)
        self.deltas_by_token.append(output_processor.push(token, is_at_limit=is_at_limit))

    @property
    def reason(self):
        return self.deltas_by_token[-1].reason if self.deltas_by_token else None

    @property
    def text(self):
        return "".join(each.text for each in self.deltas_by_token)

    @property
    def reasoning(self):
        return "".join(each.reasoning or "" for each in self.deltas_by_token)

    @property
    def deltas(self):
        return [delta for each in self.deltas_by_token for delta in each.tool_calls or ()]

    @property
    def calls(self):
        return [
            (first.name, "".join(x.arguments for x in self.deltas if x.index == first.index))
            for first in self.deltas
            if first.name
        ]


def encode_continuation(preprocessor, text):
    """Tokenizes a text as the continuation of another, so with no added space."""
    encode = preprocessor.tokenizer.encode
    return encode(f"\x02{text}")[len(encode("\x02")) :]


def force_tokens(output_processor, tokens):
    """Pushes the tokens and then EOS. Returns None if the grammar forbids any of them."""
    output = CollectedOutput()
    for token in [*tokens, EOS]:
        allowed = output_processor.allowed()
        if output.reason and token == EOS:
            break
        if output.reason or (allowed is not None and not allowed[token]):
            return None
        output.push(output_processor, token)
    return output


def sample_at_random(output_processor, seed, weights, limit=300):
    """Samples from the allowed tokens, with no model behind it."""
    output, random = CollectedOutput(), np.random.default_rng(seed)
    while not output.reason:
        chances = np.cumsum(weights * output_processor.allowed())
        token = int(np.searchsorted(chances, random.random() * chances[-1], side="right"))
        output.push(output_processor, token, is_at_limit=len(output.tokens) + 1 == limit)
    return output


def closing_weights(preprocessor):
    """Weights with which strings, arrays and answers end soon."""
    count = preprocessor.tokenizer.backend_tokenizer.get_vocab_size()
    texts = [preprocessor.tokenizer.piece(token).text for token in range(count)]
    closes = [text in ('"', "]", "}", ",") for text in texts]
    weights = np.where(closes, count / 12, 1.0)
    weights[EOS] = count / 12
    return weights


def chat(*contents, roles=("user", "assistant")):
    return [{"role": roles[n % 2], "content": text} for n, text in enumerate(contents)]
