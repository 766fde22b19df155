import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.runtime.processing.helpers import (
    BOS,
    EOS,
    byte_level,
    make_preprocessor,
    prepare,
    sentencepiece,
    write_tokenizer,
)
from wakeful_runtime.processing.output.processor import StopMatcher

CHAT = {"messages": [{"role": "user", "content": "Hi"}]}
seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)


class Model:
    """Feeds given tokens to an output processor."""

    def __init__(self, folder, make, **config):
        self.backend_tokenizer = make()
        self.preprocessor = make_preprocessor(write_tokenizer(folder, make, **config))

    def ids(self, text):
        return self.backend_tokenizer.encode(text, add_special_tokens=False).ids

    def say(self, tokens, **request):
        request = request if "messages" in request else {"prompt": "The", **request}
        output_processor, pieces = prepare(self.preprocessor, **request).output_processor, []
        for count, token in enumerate(tokens, start=1):
            delta = output_processor.push(token, is_at_limit=count == len(tokens))
            pieces.append(delta.text)
            if reason := delta.reason:
                break
        return pieces, reason


@pytest.fixture(scope="module", params=[byte_level, sentencepiece])
def model(request, tmp_path_factory):
    return Model(tmp_path_factory.mktemp("text"), request.param)


@seeded
@given(
    st.lists(st.sampled_from(["🦩", "日本語", " river", "é", "\n", "  ", "👩‍🔬", "s"]), min_size=1)
)
def test_the_pieces_are_whole_characters_and_join_to_the_text(model, words):
    pieces, _ = model.say(model.ids("".join(words)), **CHAT)
    assert "".join(pieces) == "".join(words)


def test_each_character_is_released_as_soon_as_it_is_whole(model):
    pieces, _ = model.say(model.ids("🦩日本"), **CHAT)
    assert pieces[-10:] == ["", "", "", "🦩", "", "", "日", "", "", "本"]


def test_only_a_character_cut_by_the_limit_is_broken(model):
    pieces, reason = model.say(model.ids("🦩🦩🦩")[:-1], **CHAT)
    assert ("".join(pieces[:-1]), set(pieces[-1]), reason) == ("🦩🦩", {"\ufffd"}, "length")


def test_a_stray_byte_spoils_no_text_around_it(model):
    stray = model.ids("日")[-1]
    pieces, _ = model.say([*model.ids("日本"), stray, *model.ids("The sea")], **CHAT)
    assert "".join(pieces).replace(" ", "") == "日本\ufffdThesea"


def test_a_completion_keeps_its_first_space(model):
    tokens = model.ids("The river runs")[len(model.ids("The")) :]
    assert model.say(tokens) == ([" river", " runs"], "length")


def test_special_and_unknown_ids_say_nothing_and_lose_no_space(model):
    the, river = model.ids("The river")
    assert model.say([the, BOS, 10**6, river], **CHAT)[0] == ["The", "", "", " river"]


STOPS = {
    "across tokens": (["3,  4"], "1, 2, ", "stop"),
    "within a token": (["iv"], "1, 2, 3,  4, r", "stop"),
    "a false start is released": (["3,  x"], "1, 2, 3,  4, river", "length"),
    "what is withheld at the limit is released": (["river runs"], "1, 2, 3,  4, river", "length"),
    "the first of several": (["river", "2"], "1, ", "stop"),
    "at the very start": (["1"], "", "stop"),
}


@pytest.mark.parametrize(("stop", "text", "reason"), STOPS.values(), ids=list(STOPS))
def test_stop_strings(model, stop, text, reason):
    pieces, ended = model.say(model.ids("1, 2, 3,  4, river"), stop=stop, **CHAT)
    assert ("".join(pieces), ended) == (text, reason)


@seeded
@given(st.lists(st.text("ab", max_size=3)), st.lists(st.text("ab", min_size=2), max_size=3))
def test_where_the_pieces_divide_makes_no_difference(pieces, stops):
    text = "".join(pieces)
    ends = (end for end in range(len(text) + 1) if text[:end].endswith(tuple(stops)))
    if (end := next(ends, None)) is not None:
        text = text[: end - max(len(stop) for stop in stops if text[:end].endswith(stop))]
    matcher = StopMatcher(stops)
    released = "".join(matcher.push(piece) for piece in pieces if not matcher.matched)
    assert (released + matcher.flush(), bool(matcher.matched)) == (text, end is not None)


@pytest.mark.parametrize("eos", [EOS, 0, 100, 101])
def test_every_eos_id_ends_the_answer_beside_any_stop_list(tmp_path, eos):
    files = {
        "generation_config.json": {"eos_token_id": [0, 100]},
        "config.json": {"eos_token_id": 101},
    }
    model = Model(tmp_path, byte_level, files=files)
    tokens = [*model.ids("The"), eos, *model.ids(" river")]
    assert model.say(tokens, stop=["zzzz", "The end"]) == (["", "The"], "eos")
    assert model.say(tokens, ignore_eos=True)[1] == "length"


def test_the_plain_template_stops_before_the_users_next_turn(tmp_path):
    model = Model(tmp_path, byte_level, chat_template=None)
    pieces, reason = model.say(model.ids("Hello\n\nUser: Bye"), **CHAT)
    assert ("".join(pieces), reason) == ("Hello", "stop")
