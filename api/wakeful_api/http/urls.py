"""Validates the URLs that users put in settings."""

from urllib.parse import urlsplit


def is_http_url(text: str) -> bool:
    """Whether it is an http or https URL with a host, and a usable port if it names one."""
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False
