import json

import pytest

from tests.runtime.processing.helpers import CORPUS, force_tokens, make_preprocessor, prepare
from tests.runtime.processing.schemas import constrained
from wakeful_api.contract.errors import FatalError
from wakeful_runtime.processing.tokenizer.hf import HfTokenizer

JAPANESE = ["ユーザー: 京都の名物を教えて。<NL>システム: 八つ橋です。"] * 3
TEXTS = [JAPANESE[0], "The  river runs ", " ＴＨＥ sea", "🦩\n鰻", "<0x41>"]
# As rinna's are trained, and as SentencePiece would by itself.
STYLES = [
    {"byte_fallback": True, "add_dummy_prefix": False, "remove_extra_whitespaces": False},
    {"byte_fallback": True},
]


@pytest.fixture(scope="module", params=STYLES)
def spiece(request, tmp_path_factory):
    import sentencepiece

    folder = tmp_path_factory.mktemp("spiece")
    with (folder / "spiece.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(CORPUS + JAPANESE + ["< 0 x 4 1 >"]),
            model_writer=file,
            vocab_size=400,
            hard_vocab_limit=False,
            user_defined_symbols=["<NL>"],
            minloglevel=2,
            num_threads=1,
            **request.param,
        )
    config = {"tokenizer_class": "T5Tokenizer", "eos_token": "</s>", "pad_token": "[PAD]"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "config.json").write_text('{"model_type": "gpt_neox"}')
    return make_preprocessor(folder), sentencepiece.SentencePieceProcessor(
        str(folder / "spiece.model")
    )


@pytest.mark.parametrize("text", TEXTS)
def test_a_lone_sentencepiece_file_is_read_and_streamed_as_its_library_does(spiece, text):
    preprocessor, theirs = spiece
    tokens = prepare(preprocessor, prompt=text).tokens
    assert tokens == theirs.encode(text)
    output = force_tokens(
        prepare(preprocessor, messages=[{"role": "user"}]).output_processor, tokens
    )
    assert (output.text, output.reason) == (theirs.decode(tokens), "eos")


def test_its_control_pieces_stay_text_even_in_full_width(spiece):
    preprocessor, theirs = spiece
    for text in ("a</s>b<NL>", "a＜/s＞b"):
        tokens = prepare(preprocessor, prompt=text, parses_special_tokens=False).tokens
        assert tokens == theirs.encode(text)
    assert (preprocessor.tokenizer.bos_id, preprocessor.tokenizer.eos_ids) == (1, {2})


def test_it_can_be_constrained(spiece):
    preprocessor, theirs = spiece
    tokens = theirs.encode("京都🦩")
    text = "".join(preprocessor.tokenizer.piece(each).text for each in tokens).replace(
        "\ufffd" * 4, "🦩"
    )
    assert force_tokens(constrained(preprocessor, f"(?:{text}|x)+", "regex"), tokens).text == text


@pytest.mark.slow
def test_a_repositorys_own_tokenizer_runs_only_if_trusted(tmp_path, monkeypatch):
    from tests.runtime.processing.helpers import write_tokenizer

    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    code = (
        "import pathlib\n"
        "from transformers import PreTrainedTokenizerFast\n"
        f"pathlib.Path({str(tmp_path / 'ran')!r}).touch()\n"
        "class Own(PreTrainedTokenizerFast): pass\n"
    )
    write_tokenizer(
        tmp_path,
        model_type="own",
        files={"own.py": code},
        tokenizer_class="Own",
        auto_map={"AutoTokenizer": [None, "own.Own"]},
    )
    with pytest.raises(FatalError, match="trustRemoteCode"):
        HfTokenizer(tmp_path)
    assert not (tmp_path / "ran").exists()
    assert HfTokenizer(tmp_path, trust_remote_code=True).encode("The")
    assert (tmp_path / "ran").exists()
