"""Builds a pod template from a spec, and reads its containers."""

from tests.operator.objects import endpoint
from wakeful_operator.resources.pod import build_pod_template
from wakeful_operator.settings import Installation

SOURCES = {"mlflow": {"trackingUri": "http://mlflow"}, "s3": {"endpoint": "http://s3"}}


def build(spec, values=SOURCES):
    template = build_pod_template(endpoint(**{"model": None} | spec), Installation(**values))
    return template["spec"], *template["spec"]["containers"]


def variables(container):
    return {each["name"]: each.get("value", each.get("valueFrom")) for each in container["env"]}


def mounts(container):
    return {each["name"]: each.get("readOnly", False) for each in container.get("volumeMounts", ())}


def secrets(container):
    return [source["secretRef"]["name"] for source in container.get("envFrom", ())]
