import asyncio
import copy

import pytest

from tests.gateway.databricks.harness import SETTINGS
from wakeful_api.kube import KubeError
from wakeful_api.resource.names import KIND
from wakeful_cli.local.cluster import LocalCluster
from wakeful_cli.local.management import LocalWriter
from wakeful_gateway.databricks import reconciler
from wakeful_gateway.databricks.bodies import ConfigBody
from wakeful_gateway.databricks.record import ServingRecord, plan_config, router_name

V1, V2, V3 = (f"models:/m/{version}" for version in (1, 2, 3))


def config(**shares):
    """From the percentage of each version, as v1=100."""
    entities = [{"name": name, "entity_name": "m", "entity_version": name[1:]} for name in shares]
    routes = [{"served_entity_name": name, "traffic_percentage": n} for name, n in shares.items()]
    return {"served_entities": entities, "traffic_config": {"routes": routes}}


def state(endpoint):
    return endpoint["state"]["ready"], endpoint["state"]["config_update"]


def error_code(reply):
    return reply.status, reply.data["error_code"]


async def create(workspace, name="poet", key="admin", **shares):
    body = {"name": name, "config": config(**shares or {"v1": 100})}
    return await workspace.call("POST", "/", body, key=key)


async def members_exist(workspace):
    async with asyncio.timeout(20):
        while not workspace.models():
            await asyncio.sleep(0.01)


@pytest.fixture
async def poet(workspace):
    await create(workspace)
    await workspace.report()
    return workspace


async def test_a_new_endpoint_is_in_progress_until_every_member_is_ready(workspace):
    assert (await workspace.call("GET", "/")).data == {"endpoints": []}
    created = await create(workspace, v1=90, v2=10)
    assert (created.status, *state(created.data)) == (200, "NOT_READY", "IN_PROGRESS")
    assert state(await workspace.get("poet")) == ("NOT_READY", "IN_PROGRESS")
    assert workspace.traffic("poet") == {V1: 90, V2: 10}
    await workspace.report(of=V1)
    assert state(await workspace.get("poet")) == ("NOT_READY", "IN_PROGRESS")

    await workspace.report("Sleeping")
    ready = await workspace.get("poet")
    assert state(ready) == ("READY", "NOT_UPDATING")
    assert "pending_config" not in ready
    assert [it["model_version"] for it in ready["config"]["served_models"]] == ["1", "2"]
    assert error_code(await create(workspace)) == (400, "RESOURCE_ALREADY_EXISTS")
    assert (await workspace.call("DELETE", "/poet")).data == {}
    assert workspace.resources() == {}
    assert error_code(await workspace.call("GET", "/poet")) == (404, "RESOURCE_DOES_NOT_EXIST")


async def test_the_old_config_serves_until_the_new_one_is_ready(poet):
    await poet.call("PUT", "/poet/config", config(v2=100))
    during = await poet.get("poet")
    assert state(during) == ("READY", "IN_PROGRESS")
    assert [during[part]["config_version"] for part in ("config", "pending_config")] == [1, 2]
    assert (poet.traffic("poet"), poet.models()) == ({V1: 100}, [V1, V2])
    assert error_code(await poet.call("PUT", "/poet/config", config(v3=100))) == (
        409,
        "RESOURCE_CONFLICT",
    )

    await poet.report(of=V2)
    assert (poet.traffic("poet"), poet.models()) == ({V2: 100}, [V1, V2])
    assert state(await poet.get("poet")) == ("READY", "IN_PROGRESS")
    await poet.report()
    assert (*state(await poet.get("poet")), poet.models()) == ("READY", "NOT_UPDATING", [V2])


@pytest.mark.parametrize(
    ("phase", "reason", "update"),
    [("Failed", "SecretMissing", "UPDATE_FAILED"), ("Starting", "Unschedulable", "IN_PROGRESS")],
)
async def test_an_update_that_cannot_start_harms_nothing_and_can_be_replaced(
    poet, phase, reason, update
):
    await poet.call("PUT", "/poet/config", config(v2=100))
    await poet.report(phase, reason, of=V2)
    failed = await poet.get("poet")
    assert (*state(failed), poet.traffic("poet")) == ("READY", update, {V1: 100})
    [entity] = failed["pending_config"]["served_entities"]
    assert entity["state"]["deployment_state_message"] == f"{reason}: Why."
    await poet.call("PUT", "/poet/config", config(v3=100))
    await poet.report()
    assert (poet.traffic("poet"), poet.models()) == ({V3: 100}, [V3])


async def test_a_change_of_traffic_keeps_the_members(workspace):
    await create(workspace, v1=90, v2=10)
    await workspace.report()
    names = set(workspace.resources())
    as_read = (await workspace.get("poet"))["config"]
    traffic = {"traffic_config": config(v1=20, v2=80)["traffic_config"]}
    for body, shares in ((traffic, {V1: 20, V2: 80}), (as_read, {V1: 90, V2: 10})):
        assert (await workspace.call("PUT", "/poet/config", body)).status == 200
        assert state(await workspace.get("poet")) == ("READY", "IN_PROGRESS")
        await workspace.report()
        assert (workspace.traffic("poet"), set(workspace.resources())) == (shares, names)


async def test_of_two_updates_at_once_one_is_refused(poet, monkeypatch):
    find = LocalWriter.find

    async def slow_find(self, router):
        found = await find(self, router)
        await asyncio.sleep(0.01)
        return found

    monkeypatch.setattr(LocalWriter, "find", slow_find)
    calls = (poet.call("PUT", "/poet/config", config(**{v: 100})) for v in ("v2", "v3"))
    assert sorted(reply.status for reply in await asyncio.gather(*calls)) == [200, 409]
    assert len(poet.models()) == 2


@pytest.fixture
def refusing(monkeypatch):
    """The models for which the cluster makes no endpoint."""
    refused, create = {V3}, LocalWriter.create

    async def create_unless_refused(self, manifest):
        await asyncio.sleep(0)
        if manifest["spec"].get("model") in refused:
            raise KubeError(403, "exceeded quota")
        return await create(self, manifest)

    monkeypatch.setattr(LocalWriter, "create", create_unless_refused)
    monkeypatch.setattr(reconciler, "RETRY_S", 0.01)
    return refused


async def test_a_write_that_fails_half_way_leaves_nothing(poet, refusing):
    before, names = await poet.get("poet"), set(poet.resources())
    for reply in (
        await create(poet, "other", v2=50, v3=50),
        await poet.call("PUT", "/poet/config", config(v2=50, v3=50)),
    ):
        assert error_code(reply) == (403, "PERMISSION_DENIED")
        assert "exceeded quota" in reply.data["message"]
    assert (await poet.get("poet"), set(poet.resources())) == (before, names)


async def test_a_member_that_is_lost_is_made_again(poet, refusing):
    refusing.add(V1)
    poet.cluster.delete(next(it for it in poet.resources().values() if "model" in it["spec"]))
    assert state(await poet.get("poet")) == ("NOT_READY", "NOT_UPDATING")
    refusing.clear()
    await members_exist(poet)
    assert poet.traffic("poet") == {V1: 100}


async def test_a_creation_whose_gateway_died_is_finished(workspace, monkeypatch):
    monkeypatch.setattr(reconciler, "CREATE_GRACE_S", 0.05)
    body = ConfigBody.model_validate(config(v1=100))
    facts = {"name": "poet", "id": "", "creator": "", "created_ms": 0}
    pending = plan_config(body, "poet", None, SETTINGS, 0)
    record = ServingRecord(format=1, updated_ms=reconciler.now_ms(), pending=pending, **facts)
    workspace.cluster.save(record.apply_to({"metadata": {"name": "poet", "namespace": "team"}}))
    await members_exist(workspace)
    await workspace.report()
    assert state(await workspace.get("poet")) == ("READY", "NOT_UPDATING")


async def test_names_are_kept_apart_and_read_back_as_given(workspace):
    names = ["a-b", "a_b", "A-b", "a.b", "a--b", "_", "詩人", "x" * 128, router_name("a_b")]
    for version, name in enumerate(names):
        assert (await create(workspace, name, **{f"v{version}": 100})).status == 200
    await workspace.report("Failed", "ModelNotFound")
    listed = (await workspace.call("GET")).data["endpoints"]
    assert sorted(each["name"] for each in listed) == sorted(names)
    for version, name in enumerate(names):
        [entity] = (await workspace.get(name))["pending_config"]["served_entities"]
        assert entity["entity_version"] == str(version)
        path = f"/{name}/invocations"
        reply = await workspace.call("POST", path, {"inputs": ["x"]}, root="/serving-endpoints")
        [member] = workspace.resources()[router_name(name)]["spec"]["routes"]
        assert reply.data["message"] == f"team/{member['endpoint']} has failed. ModelNotFound: Why."


async def test_it_takes_a_key_that_may_manage_that_name(poet):
    for method, path in (("GET", ""), ("POST", ""), ("DELETE", "/poet"), ("GET", "/poet/metrics")):
        assert error_code(await poet.call(method, path, key="wrong")) == (401, "UNAUTHENTICATED")
        assert error_code(await poet.call(method, path, key="caller")) == (403, "PERMISSION_DENIED")
    assert error_code(await create(poet, "other", "narrow")) == (403, "PERMISSION_DENIED")
    assert (await poet.call("DELETE", "/poet", key="narrow")).status == 404
    assert (await create(poet, "bob-1", "narrow")).data["creator"] == "bob"
    listed = (await poet.call("GET", key="narrow")).data["endpoints"]
    assert [each["name"] for each in listed] == ["bob-1"]


async def test_it_shows_but_never_changes_what_it_did_not_create(poet):
    spec = {"model": "org/chat", "env": [{"name": "A", "value": "private"}]}
    for namespace, name in (("team", "chat"), ("other", "far")):
        metadata = {"name": name, "namespace": namespace}
        poet.cluster.save({"kind": KIND, "metadata": metadata, "spec": spec})
    await poet.report()
    before = copy.deepcopy(poet.resources())
    [member] = before.keys() - {"poet", "chat", "far"}

    chat, own = (await poet.call("GET")).data["endpoints"]
    assert (chat, own["name"]) == (await poet.get("chat"), "poet")
    assert chat["config"]["served_entities"][0]["entity_name"] == "org/chat"
    assert state(chat) == ("READY", "NOT_UPDATING")
    assert "private" not in str(chat)
    assert error_code(await create(poet, "chat")) == (400, "RESOURCE_ALREADY_EXISTS")
    for name, status in {"chat": 403, member: 403, "far": 404, "far.other": 404}.items():
        assert (await poet.call("DELETE", f"/{name}")).status == status
        assert (await poet.call("PUT", f"/{name}/config", config(v2=100))).status == status
        assert (await poet.call("PATCH", f"/{name}/tags", {})).status == status
        assert (await poet.call("GET", f"/{name}/served-models/{name}/logs")).status == status
    assert poet.resources() == before


async def test_tags_change_without_an_update(poet):
    await poet.call("PATCH", "/poet/tags", {"add_tags": [{"key": "a"}, {"key": "b", "value": 1}]})
    change = {"add_tags": [{"key": "c", "value": "詩"}], "delete_tags": ["a", "absent"]}
    tags = [{"key": "b", "value": "1"}, {"key": "c", "value": "詩"}]
    assert (await poet.call("PATCH", "/poet/tags", change)).data == {"tags": tags}
    endpoint = await poet.get("poet")
    assert (endpoint["tags"], *state(endpoint)) == (tags, "READY", "NOT_UPDATING")


async def test_a_route_that_is_left_out_says_so(poet):
    reply = await poet.call("PUT", "/poet/ai-gateway", {})
    assert reply.status == 400
    assert "ai-gateway is not supported" in reply.data["message"]


async def test_the_state_folder_brings_back_what_it_can_read(poet):
    for name in ("newer", "taken"):
        await create(poet, name)
    newer = poet.state.root / "team/newer/serving-endpoint.json"
    newer.write_text(newer.read_text().replace('"version":1', '"version":2', 1))
    cluster, warnings = LocalCluster(None), []
    taken = cluster.save({"kind": KIND, "metadata": {"name": "taken", "namespace": "team"}})
    LocalWriter(cluster, poet.state, SETTINGS).restore(warnings.append)

    [kept, router] = cluster.find(KIND)
    assert kept == taken
    assert router["metadata"]["annotations"] == poet.resources()["poet"]["metadata"]["annotations"]
    assert "newer release" in warnings[0]
    assert "A manifest has the name taken" in warnings[1]
    assert newer.exists()
