import pytest

from wakeful_runtime.utils.errors import as_fatal


@pytest.mark.parametrize(
    ("module", "reason", "words"),
    [
        ("torch", "UnsupportedModel", "needs torch, which is not installed"),
        ("transformers", "UnsupportedModel", "`make torch`"),
        ("typo", "RuntimeCrashed", "No module named"),
    ],
)
def test_a_model_that_needs_torch_where_there_is_none_says_how_to_get_it(module, reason, words):
    failure = as_fatal(ModuleNotFoundError("No module named", name=module)).failure
    assert (failure.reason, words in failure.message) == (reason, True)
