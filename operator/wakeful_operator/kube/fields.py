"""Reads and writes the fields that Kubernetes objects of all kinds share."""

from datetime import UTC, datetime

from wakeful_api.resource.base import Manifest


def format_timestamp(epoch_s: float) -> str:
    return datetime.fromtimestamp(epoch_s, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_timestamp(timestamp: str) -> float:
    """Returns seconds since the epoch."""
    return datetime.fromisoformat(timestamp).timestamp()


def annotation_of(manifest: Manifest, name: str) -> str | None:
    value: str | None = manifest["metadata"].get("annotations", {}).get(name)
    return value


def condition_of(manifest: Manifest, condition_type: str) -> Manifest:
    """Returns an empty dict if the status has no such condition."""
    conditions = manifest.get("status", {}).get("conditions", [])
    return next((each for each in conditions if each["type"] == condition_type), {})


def as_sentence(message: str) -> str:
    """Ends a message from Kubernetes with one full stop, so that another sentence can follow."""
    return message.strip().rstrip(".") + "."
