import pytest
from tokenizers import Tokenizer, models

from wakeful_runtime.processing.tokenizer import cache as tokenizer_cache


@pytest.fixture
def folder_of(tmp_path):
    def write(name, word):
        (tmp_path / name).mkdir(exist_ok=True)
        Tokenizer(models.WordLevel({word: 0}, word)).save(str(tmp_path / name / "tokenizer.json"))
        return tmp_path / name

    yield write
    tokenizer_cache.clear()


def take(folder, monkeypatch):
    """Returns the tokenizer's one word, and whether it came from the cache."""
    parsed = []

    class Counted:
        def from_file(path):  # noqa: N805
            parsed.append(path)
            return Tokenizer.from_file(path)

    with monkeypatch.context() as patched:
        patched.setattr(tokenizer_cache, "Tokenizer", Counted)
        return tokenizer_cache.load(folder / "tokenizer.json").id_to_token(0), not parsed


def test_a_cached_tokenizer_serves_any_model_with_the_same_file_once(
    folder_of, monkeypatch, tmp_path
):
    base, tuned, other, old = map(folder_of, ("base", "tuned", "other", "old"), "aabc")
    size = (base / "tokenizer.json").stat().st_size
    tokenizer_cache.preload([tmp_path / "evicted", base, tuned, other, old], 2 * size)
    unseen = folder_of("unseen", "a")
    taken = [take(each, monkeypatch) for each in (unseen, base, old, other)]
    assert taken == [("a", True), ("a", False), ("c", False), ("b", True)]


def test_a_cached_tokenizer_is_dropped_for_a_newer_and_never_taken_for_a_changed_file(
    folder_of, monkeypatch
):
    first, second, broken = map(folder_of, ("first", "second", "broken"), "abc")
    (broken / "tokenizer.json").write_text("{")
    tokenizer_cache.preload([first], 2**20)
    tokenizer_cache.preload([broken, second], 2**20)
    folder_of("second", "z")
    assert [take(each, monkeypatch) for each in (first, second)] == [("a", False), ("z", False)]
