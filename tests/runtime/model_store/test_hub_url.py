import pytest

from wakeful_api.contract.errors import FatalError
from wakeful_runtime.model_store.gguf_files import beside
from wakeful_runtime.model_store.hub_url import without_hub_scheme


@pytest.mark.parametrize(
    ("url", "is_gguf", "expected"),
    [
        ("hf://gpt2", False, ("gpt2", None)),
        ("hf://a/b/", False, ("a/b", None)),
        ("hf://a/b:v1.0", False, ("a/b", "v1.0")),
        ("hf://a/b:fp16", False, ("a/b", "fp16")),
        ("hf://a/b:f16", False, ("a/b", "f16")),
        ("hf://a/b@refs/pr/1", False, ("a/b", "refs/pr/1")),
        ("hf://a/b-GGUF:main", True, ("a/b-GGUF", "main")),
        ("hf://a/b-GGUF:UD-Q4_K_XL", True, ("a/b-GGUF:UD-Q4_K_XL", None)),
        ("hf://a/b:c.gguf", True, ("a/b:c.gguf", None)),
        ("hf://a/b@v1/sub/c.gguf", True, ("a/b:sub/c.gguf", "v1")),
    ],
)
def test_the_forms_that_other_programs_take(url, is_gguf, expected):
    assert without_hub_scheme(url, None, is_gguf=is_gguf) == expected


def test_it_shares_the_cache_and_the_pin_of_the_plain_name(fetch):
    plain, url = fetch("acme/a"), fetch("hf://acme/a:main")
    assert (url.folder, url.pins, url.progress) == (plain.folder, plain.pins, [])


def test_a_projector_is_looked_for_in_the_same_revision():
    assert beside("mmproj.gguf", "hf://a/b@v1/c.gguf", None) == ("a/b:mmproj.gguf", "v1")


@pytest.mark.parametrize(
    ("url", "words"), [("hf://a/b:v1", "Keep one"), ("hf://a/b/folder", "is no repository")]
)
def test_what_is_ambiguous_is_refused(fetch, url, words):
    with pytest.raises(FatalError, match=words):
        fetch(url, "v2")
