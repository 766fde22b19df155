import asyncio

from tests.gateway.harness import until
from wakeful_cli.local.applier import Applier
from wakeful_cli.manifests.sources import ManifestReader


async def test_only_the_owner_is_told_why_an_edit_was_rejected(tmp_path):
    said = []
    applier = Applier(None, None, said.append, 0)
    (manifest := tmp_path / "private.yaml").write_text("spec: [")
    watching = asyncio.create_task(applier.watch(ManifestReader([str(manifest)]), []))
    await until(lambda: said)
    watching.cancel()
    assert "private.yaml" in applier.notice(is_for_owner=True)
    assert "private.yaml" not in applier.notice(is_for_owner=False)
    assert "was not applied" in applier.notice(is_for_owner=False)
