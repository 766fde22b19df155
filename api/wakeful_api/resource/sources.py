"""The schemes that a model's name may start with, and how each is written.

The patterns are for Python and for CEL, whose strings would need a backslash doubled.
"""

import re

AZURE_SCHEME = "az://"
CLAIM_SCHEME = "pvc://"
GCS_SCHEME = "gs://"
HUB_SCHEME = "hf://"
OCI_SCHEME = "oci://"
REGISTRY_SCHEME = "models:/"
S3_SCHEME = "s3://"

_AZURE_URL = "https://[a-z0-9]+[.]blob[.]core[.][a-z.]+/"
_HUB_URL = "https://(hf|huggingface)[.]co/"
_GGUF = "(?i)[-_]gguf[:@]|:([^/]*-)?(i?q[1-8]_[_a-z0-9]+|gguf)([@#].*)?$"
_SCHEME = "[A-Za-z][-A-Za-z0-9+.]*://"
_KNOWN = (AZURE_SCHEME, GCS_SCHEME, HUB_SCHEME, OCI_SCHEME, CLAIM_SCHEME, S3_SCHEME)

HAS_SCHEME = f"^{_SCHEME}"
HAS_KNOWN_SCHEME = f"^({'|'.join((*_KNOWN, REGISTRY_SCHEME, _AZURE_URL, _HUB_URL))})"
HAS_NO_UNKNOWN_SCHEME = (
    f"{HAS_KNOWN_SCHEME}|^[^A-Za-z]|^[-A-Za-z0-9+.]*($|[^-A-Za-z0-9+.:]|:/?($|[^/]))"
)
"""For a field whose type CEL cannot know. The API server's patterns have no look-ahead."""
SCHEME_RULE = (
    f"unknown scheme: a model is a Hub id, a path, or starts with {', '.join(_KNOWN)}"
    f" or {REGISTRY_SCHEME}"
)
FORMS = {
    AZURE_SCHEME: (
        f"^{AZURE_SCHEME}[-a-z0-9]+(@[a-z0-9]+)?(/[^?]*)? *$",
        f"a model in Azure is written {AZURE_SCHEME}container@account/path, with no SAS token",
    ),
    GCS_SCHEME: (
        f"^{GCS_SCHEME}[-_.a-z0-9]+(/.*)? *$",
        f"a model in Google Cloud Storage is written {GCS_SCHEME}bucket/path",
    ),
    HUB_SCHEME: (
        f"^{HUB_SCHEME}[-_.A-Za-z0-9]+([:@/].*)? *$",
        f"a model on the Hub is written {HUB_SCHEME}owner/name, and perhaps :revision",
    ),
    OCI_SCHEME: (
        f"^{OCI_SCHEME}([-.A-Za-z0-9]+(:[0-9]+)?/)?[a-z0-9]+([-_.]+[a-z0-9]+|/[a-z0-9]+)*"
        "(:[_A-Za-z0-9][-_.A-Za-z0-9]*)?(@sha256:[0-9a-f]{64})?(#.+)? *$",
        f"an image or artifact is written {OCI_SCHEME}registry/repository:tag or @sha256:digest,"
        " with the repository in lower case",
    ),
}
"""For each scheme: the pattern of a model's name, and the message if it does not match.

Unlike `running.FORMS`, these do not hold for an external API, whose names are its own.
"""
HAS_NO_REVISIONS = f"^({AZURE_SCHEME}|{GCS_SCHEME}|{OCI_SCHEME}|{_AZURE_URL})"


def is_in_azure(model: str) -> bool:
    """KServe names a blob by its URL."""
    return model.startswith(AZURE_SCHEME) or (
        model.startswith("https://") and re.match(_AZURE_URL, model) is not None
    )


def is_in_bucket(model: str) -> bool:
    return model.startswith((S3_SCHEME, GCS_SCHEME)) or is_in_azure(model)


def is_remote(model: str) -> bool:
    """Whether the model is downloaded from somewhere other than the Hub."""
    return model.startswith((OCI_SCHEME, REGISTRY_SCHEME)) or is_in_bucket(model)


def is_gguf_url(model: str) -> bool:
    """As in hf://owner/name-GGUF:revision, and in Docker's oci://ai/smollm2:135M-Q4_K_M."""
    return model.startswith((HUB_SCHEME, OCI_SCHEME)) and re.search(_GGUF, model) is not None


def check_source(model: str) -> None:
    if "://" not in model:
        return
    if re.match(HAS_SCHEME, model) and not re.match(HAS_KNOWN_SCHEME, model):
        raise ValueError(SCHEME_RULE)
    for scheme, (pattern, rule) in FORMS.items():
        if model.startswith(scheme) and not re.match(pattern, model):
            raise ValueError(rule)


def source_rules(*, unless: str = "") -> list[tuple[str, str]]:
    """`check_source` in CEL, for an object that has a `model`."""
    rules = [
        (
            f"!self.model.matches('{HAS_SCHEME}') || self.model.matches('{HAS_KNOWN_SCHEME}')",
            SCHEME_RULE,
        ),
        *(
            (f"!self.model.startsWith('{scheme}') || self.model.matches('{pattern}')", rule)
            for scheme, (pattern, rule) in FORMS.items()
        ),
    ]
    return [(f"{unless} || {rule}" if unless else rule, message) for rule, message in rules]
