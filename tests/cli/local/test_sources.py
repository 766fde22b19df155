import pytest

from tests.cli.samples import HEAD
from tests.programs import ROOT
from wakeful_cli.errors import UserError
from wakeful_cli.local.adaptation import adapt, spec_warnings
from wakeful_cli.manifests.loader import load_manifests
from wakeful_cli.manifests.sources import ManifestFile


def load(spec):
    text = f"{HEAD}metadata: {{name: a}}\nspec: {spec}\n"
    [entry] = load_manifests([ManifestFile("a.yaml", text.encode(), ROOT)]).endpoints.values()
    return entry


def test_prefetch_is_left_out_with_a_warning():
    entry = load('{model: "oci://ghcr.io/a/b:1", prefetch: {}}')
    spec = adapt(entry)["spec"]
    assert (spec["model"], "prefetch" in spec) == ("oci://ghcr.io/a/b:1", False)
    assert [each.path for each in spec_warnings(entry.resource.spec)] == [("spec", "prefetch")]


def test_an_unknown_scheme_is_refused():
    with pytest.raises(UserError, match=r"a\.yaml.*unknown scheme.*oci://"):
        load('{model: "ollama://gemma"}')
