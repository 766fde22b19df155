"""The pull Secrets that a runtime reads, to fetch an oci:// model by itself."""

from wakeful_api.resource.sources import OCI_SCHEME
from wakeful_api.resource.spec import EndpointSpec
from wakeful_operator.settings import Installation

PULL_SECRETS_DIR = "/var/run/pull-secrets"
PULL_SECRETS_VARIABLE = "WAKEFUL_PULL_SECRETS_DIR"


def pull_secrets_for_models(spec: EndpointSpec, installation: Installation) -> list[str]:
    """The endpoint's come first. A model's own code is not shown the chart's."""
    if not (spec.loads_files and any(model.startswith(OCI_SCHEME) for model in spec.models)):
        return []
    charts = [] if spec.trust_remote_code else installation.images.pull_secrets
    return list(dict.fromkeys(each.name for each in (*spec.pod.image_pull_secrets, *charts)))
