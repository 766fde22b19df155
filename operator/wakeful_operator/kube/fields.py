"""Between Kubernetes' timestamps and seconds since the epoch."""

from datetime import UTC, datetime


def format_timestamp(now: float) -> str:
    return datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_timestamp(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()
