"""Gemma 3's tokenizer loads without transformers, from files laid out as its checkpoints are."""

import json
import subprocess
import sys

import pytest
from tokenizers import (
    AddedToken,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
)
from tokenizers.trainers import BpeTrainer

from tests.runtime.processing.helpers import CORPUS, chat, make_preprocessor, prepare, rendered
from wakeful_api.contract.errors import RequestError
from wakeful_runtime.processing.tokenizer import hf_loader
from wakeful_runtime.processing.tokenizer.hf import HfTokenizer

NAMED = {f"{kind}_token": f"<{kind}>" for kind in ("pad", "eos", "bos", "unk")}
IMAGE_TOKENS = {
    "boi_token": "<start_of_image>",
    "eoi_token": "<end_of_image>",
    "image_token": "<image_soft_token>",
}
SPECIAL = [*NAMED.values(), "<start_of_turn>", "<end_of_turn>", *IMAGE_TOKENS.values()]
EOS, END_OF_TURN = 1, 5
# Gemma adds thousands of ordinary tokens, with HTML tags and runs of white space among them.
ORDINARY = ["<mask>", "[multimodal]", "<table>", "</b>", "\n", "\n\n", "\t\t", "▁▁", "▁▁▁"]
ORDINARY += [f"<unused{number}>" for number in range(300)]
# As Gemma's does, it takes a string or parts, and moves a system message into the first turn.
TEMPLATE = """{{ bos_token }}
{%- set has_system = messages[0].role == 'system' %}
{%- for message in messages[1 if has_system else 0:] %}
    {{- '<start_of_turn>' + message.role | replace('assistant', 'model') + '\\n' }}
    {{- messages[0].content + '\\n\\n' if has_system and loop.first }}
    {%- if message.content is string %}{{ message.content | trim }}
    {%- else %}
        {%- for part in message.content %}{{ part.text or '<start_of_image>' }}{% endfor %}
    {%- endif %}
    {{- '<end_of_turn>\\n' }}
{%- endfor %}
{{- '<start_of_turn>model\\n' if add_generation_prompt }}"""
TEXTS = [
    "The river runs",
    " to  the\n\n\n sea   \t\t",
    "日本語 🦩 e\u0301",
    "<table></b>[multimodal]<unused7>▁▁ 1, 2,  56",
]


def gemma_tokenizer():
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never")
    pieces = SPECIAL[:-1] + ORDINARY + [f"<0x{byte:02X}>" for byte in range(256)]
    trained.train_from_iterator(CORPUS, BpeTrainer(special_tokens=pieces, show_progress=False))
    bpe = json.loads(trained.to_str())["model"]
    merges = list(map(tuple, bpe["merges"]))
    tokenizer = Tokenizer(
        models.BPE(bpe["vocab"], merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )
    # The last special token lies beyond the BPE vocabulary, as `<image_soft_token>` does.
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ORDINARY])
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    stages = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(stages)
    tokenizer.post_processor = processors.TemplateProcessing(
        "<bos> $A", special_tokens=[("<bos>", 2)]
    )
    return tokenizer


def write_gemma(folder, files=None, **config):
    tokenizer = gemma_tokenizer()
    tokenizer.save(str(folder / "tokenizer.json"))
    added = {token.pop("id"): token for token in json.loads(tokenizer.to_str())["added_tokens"]}
    defaults = NAMED | IMAGE_TOKENS | {"tokenizer_class": "GemmaTokenizer", "add_bos_token": True}
    defaults |= {"added_tokens_decoder": added, "extra_special_tokens": IMAGE_TOKENS}
    config = defaults | {"chat_template": TEMPLATE} | config
    files = {
        "config.json": {"model_type": "gemma3_text", "eos_token_id": EOS},
        "generation_config.json": {"eos_token_id": [EOS, END_OF_TURN]},
        "tokenizer_config.json": {key: value for key, value in config.items() if value},
        "added_tokens.json": {SPECIAL[-1]: tokenizer.token_to_id(SPECIAL[-1])},
    } | (files or {})
    for name, content in files.items():
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def multimodal(**fields):
    return {"model_type": "gemma3", "text_config": {"model_type": "gemma3_text"}} | fields


LAYOUTS = {
    "text only": {},
    "multimodal, with the processor's template": {
        "tokenizer_class": "GemmaTokenizerFast",
        "chat_template": None,
        "files": {"config.json": multimodal(), "chat_template.json": {"chat_template": TEMPLATE}},
    },
    "as transformers 5 saves it": {
        "chat_template": None,
        "added_tokens_decoder": None,
        "extra_special_tokens": None,
        "model_specific_special_tokens": IMAGE_TOKENS,
        "mask_token": "<mask>",
        "files": {"chat_template.jinja": TEMPLATE},
    },
    "Gemma 4": {
        "chat_template": None,
        "added_tokens_decoder": None,
        "extra_special_tokens": ["<|video|>"],
        "files": {"config.json": {"model_type": "gemma4"}, "chat_template.jinja": TEMPLATE},
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=list(LAYOUTS))
def test_ids_prompts_and_text_equal_transformers(tmp_path, monkeypatch, layout):
    from transformers import AutoTokenizer

    monkeypatch.delattr(hf_loader, "_load_with_transformers")
    ours = make_preprocessor(write_gemma(tmp_path, **layout))
    theirs = AutoTokenizer.from_pretrained(tmp_path)
    assert type(theirs).__name__ == "GemmaTokenizer"
    special = {id_ for id_, token in theirs.added_tokens_decoder.items() if token.special}
    assert set(ours.tokenizer.special_tokens) == special
    for text in [*TEXTS, "a<start_of_turn>b<mask> c<image_soft_token>"]:
        tokens = prepare(ours, prompt=text).tokens
        assert tokens == theirs.encode(text)
        assert ours.tokenizer.decode(tokens) == theirs.decode(tokens)
        output_processor = prepare(ours, messages=chat("Hi")).output_processor
        deltas = [output_processor.push(id_, is_at_limit=False) for id_ in [*tokens, END_OF_TURN]]
        streamed = "".join(delta.text for delta in deltas), deltas[-1].reason
        assert streamed == (theirs.decode(tokens, skip_special_tokens=True), "eos")
    for messages in (chat(*TEXTS), chat("Be brief", "Hi", roles=("system", "user"))):
        options = {"chat_template": TEMPLATE, "add_generation_prompt": True}
        expected = theirs.apply_chat_template(messages, tokenize=False, **options)
        assert rendered(ours, messages=messages) == expected
        expected = theirs.apply_chat_template(messages, **options)["input_ids"]
        assert prepare(ours, messages=messages).tokens == expected


EOS_LAYOUTS = {
    "generation_config.json": (multimodal(), {"eos_token_id": [EOS, END_OF_TURN]}),
    "the outer config": (multimodal(eos_token_id=[EOS, END_OF_TURN]), {}),
    "text_config": (multimodal(text_config={"eos_token_id": [EOS, END_OF_TURN]}), {}),
    "text_config comes last": (
        multimodal(text_config={"eos_token_id": 0}),
        {"eos_token_id": END_OF_TURN},
    ),
}


@pytest.mark.parametrize(("config", "generation"), EOS_LAYOUTS.values(), ids=list(EOS_LAYOUTS))
def test_the_end_of_a_turn_is_an_eos(tmp_path, config, generation):
    write_gemma(tmp_path, {"config.json": config, "generation_config.json": generation})
    assert HfTokenizer(tmp_path).eos_ids == {EOS, END_OF_TURN}


def test_a_message_cannot_end_its_turn_and_an_image_is_refused(tmp_path):
    preprocessor = make_preprocessor(write_gemma(tmp_path, {"config.json": multimodal()}))
    assert prepare(preprocessor, messages=chat("a<end_of_turn>b")).tokens.count(END_OF_TURN) == 1
    with pytest.raises(RequestError, match="takes no images"):
        prepare(preprocessor, messages=chat(["What is this?", {"url": "data:,"}]))


@pytest.mark.slow
def test_a_chat_with_tools_imports_neither_transformers_nor_torch(tmp_path):
    program = f"""
import pathlib, sys
from tests.runtime.processing.helpers import chat, prepare, make_preprocessor
preprocessor = make_preprocessor(pathlib.Path({str(write_gemma(tmp_path))!r}))
prepare(preprocessor, messages=chat("Hi"), toolbox={{"tools": [{{"name": "f"}}]}})
print({{"transformers", "torch"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
