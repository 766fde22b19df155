import pytest

from tests.chart.helm import Refused, Rendered
from wakeful_gateway.settings import GatewaySettings

pytestmark = pytest.mark.slow

SQLITE = {"jobs": {"database": "sqlite"}, "gateway": {"replicas": 1}}


def test_sqlite_has_one_writer_even_during_an_upgrade(load_settings):
    chart = Rendered(SQLITE)
    assert chart.one("Deployment", "gateway")["spec"]["strategy"] == {"type": "Recreate"}
    pod = chart.pod("gateway")
    [volume] = [each for each in pod["spec"]["volumes"] if "persistentVolumeClaim" in each]
    claim = chart.one("PersistentVolumeClaim")["metadata"]["name"]
    assert volume["persistentVolumeClaim"]["claimName"] == claim
    mounts = {it["name"]: it["mountPath"] for it in pod["spec"]["containers"][0]["volumeMounts"]}
    url = load_settings(GatewaySettings, pod).jobs_database.get_secret_value()
    assert url == f"sqlite:///{mounts[volume['name']]}/jobs.db"


def test_the_url_of_postgresql_stays_in_its_secret():
    chart = Rendered({"jobs": {"database": "postgresql", "postgresql": {"secretName": "db"}}})
    source = {"secretKeyRef": {"name": "db", "key": "url"}}
    variables = chart.pod("gateway")["spec"]["containers"][0]["env"]
    assert {"name": "WAKEFUL_JOBS_DATABASE", "valueFrom": source} in variables
    assert not chart.all("PersistentVolumeClaim")


@pytest.mark.parametrize(
    ("database", "advice"),
    [("sqlite", "set gateway.replicas=1"), ("postgresql", "jobs.postgresql.secretName")],
)
def test_a_store_that_cannot_work_is_refused(database, advice):
    with pytest.raises(Refused, match=advice):
        Rendered({"jobs": {"database": database}})


@pytest.mark.parametrize("is_on", [False, True])
def test_responses_are_stored_only_on_request(load_settings, is_on):
    chart = Rendered(SQLITE | ({"responses": {"store": True}} if is_on else {}))
    assert load_settings(GatewaySettings, chart.pod("gateway")).store_responses is is_on


def test_the_ca_of_postgresql_is_mounted_where_the_driver_looks():
    postgresql = {"secretName": "db", "caSecretName": "db-ca"}
    pod = Rendered({"jobs": {"database": "postgresql", "postgresql": postgresql}}).pod("gateway")
    [container], volumes = pod["spec"]["containers"], pod["spec"]["volumes"]
    [volume] = [each for each in volumes if each["secret"]["secretName"] == "db-ca"]
    [mount] = [each for each in container["volumeMounts"] if each["name"] == volume["name"]]
    [item] = volume["secret"]["items"]
    variables = {each["name"]: each.get("value") for each in container["env"]}
    assert variables["PGSSLROOTCERT"] == f"{mount['mountPath']}/{item['path']}"
    assert variables["PGSSLMODE"] == "verify-full"
