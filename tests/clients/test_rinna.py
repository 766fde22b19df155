"""A tiny model in the shape of rinna's: GPT-NeoX, `.bin` weights and only a SentencePiece file."""

import json

import pytest

from tests.api.dialects.scripts import objects
from tests.clients.servers import serving_here
from tests.tiny_models import FAMILIES

pytestmark = pytest.mark.slow

UNK, PAD, BOS, EOS = range(4)
CORPUS = ["ユーザー: 京都の名物を教えて。", "システム: 八つ橋と湯豆腐と抹茶です。"]
BODY = {
    "messages": [{"speaker": "ユーザー", "text": "京都の名物を\n教えて。"}],
    "max_new_tokens": 24,
    "temperature": 0,
    "role": True,
}
PROMPT = "ユーザー: 京都の名物を<NL>教えて。<NL>システム: "


def write_tokenizer(folder):
    """As rinna's, it falls back to bytes, adds no leading space and keeps runs of spaces."""
    import sentencepiece

    with (folder / "spiece.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(CORPUS),
            model_writer=file,
            vocab_size=320,
            byte_fallback=True,
            hard_vocab_limit=False,
            user_defined_symbols=["<NL>"],
            add_dummy_prefix=False,
            remove_extra_whitespaces=False,
            unk_id=UNK,
            pad_id=PAD,
            bos_id=BOS,
            eos_id=EOS,
            unk_piece="[UNK]",
            pad_piece="[PAD]",
            minloglevel=2,
        )
    config = {"tokenizer_class": "T5Tokenizer", "extra_ids": 0, "do_lower_case": False}
    markers = {"unk_token": "[UNK]", "pad_token": "[PAD]", "bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config | markers))
    return sentencepiece.SentencePieceProcessor(str(folder / "spiece.model"))


def write_model(folder, tokenizer):
    """Left to itself it says nothing but BOS. It is also fond of `<NL>`, and never ends."""
    import torch
    import transformers

    ids = {"vocab_size": tokenizer.vocab_size(), "bos_token_id": BOS, "eos_token_id": EOS}
    config = transformers.GPTNeoXConfig(**FAMILIES["gpt_neox"], **ids, use_parallel_residual=False)
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        model = transformers.GPTNeoXForCausalLM(config).eval()
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.15)
        model.get_input_embeddings().weight.mul_(12)
        # The last norm has a constant output, whose weights then act as biases of the logits.
        norm, head = model.gpt_neox.final_layer_norm, model.get_output_embeddings().weight
        norm.weight[0], norm.bias[0], head[:, 0] = 0, 1, 0
        unwanted = [UNK, PAD, EOS, *filter(tokenizer.is_byte, range(len(head)))]
        head[BOS, 0], head[unwanted, 0], head[tokenizer["<NL>"], 0] = 30, -30, 1.5
    config.architectures = ["GPTNeoXForCausalLM"]
    config.save_pretrained(folder)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    return model


@pytest.fixture(scope="module")
def rinna(tmp_path_factory):
    """The server, the tokenizer, and the text that transformers gives for `PROMPT`."""
    import torch

    folder = tmp_path_factory.mktemp("rinna")
    tokenizer = write_tokenizer(folder)
    model, prompt = write_model(folder, tokenizer), tokenizer.encode(PROMPT)
    [ids] = model.generate(torch.tensor([prompt]), max_new_tokens=24, bad_words_ids=[[BOS]])
    pieces = [tokenizer.id_to_piece(each) for each in ids[len(prompt) :].tolist()]
    with serving_here(folder) as server:
        yield server, tokenizer, "".join(pieces).replace("▁", " ").replace("<NL>", "\n")


@pytest.mark.parametrize("text", [PROMPT, "京都  の 🦩"])
def test_tokens_are_sentencepieces_own(rinna, text):
    server, tokenizer, _ = rinna
    tokens = server.post("/tokenize", {"content": text}).json()
    assert tokens == {"tokens": tokenizer.encode(text)}
    assert server.post("/detokenize", tokens).json() == {"content": text}


def test_it_answers_as_transformers_does_with_no_special_tokens(rinna):
    server, _, expected = rinna
    *pieces, last = objects(server.curl("/chat-stream/", json.dumps(BODY, ensure_ascii=False)))
    assert "\n" in expected
    assert len(set(expected)) > 3
    assert server.post("/chat/", BODY).json() == {"speaker": "システム", "text": expected}
    assert "".join(each["text"] for each in pieces) == expected
    assert {each["continue"] for each in pieces} == {True}
    assert last == {"speaker": "システム", "text": "", "continue": False}


def test_bos_is_never_sampled_though_the_model_wants_nothing_else(rinna):
    server, _, _ = rinna
    unbanned = {"prompt": PROMPT, "n_predict": 3, "return_tokens": True}
    drawn = server.post("/chat/", BODY | {"temperature": 0.8, "max_new_tokens": 256}).json()
    assert server.post("/completion", unbanned).json()["tokens"] == [BOS] * 3
    assert len(drawn["text"]) >= 256
    assert "<" not in drawn["text"]
