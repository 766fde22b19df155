"""Reads the URLs that hosting providers and other clients write for PostgreSQL.

asyncpg sends each parameter that it does not know to the server, which refuses the connection.
"""

import logging
import os
import ssl
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode

logger = logging.getLogger(__name__)

_TRUE, _FALSE = ("true", "1", "yes", "on"), ("false", "0", "no", "off")
# These tune libpq or Prisma, and say nothing about where or how securely to connect.
_WITHOUT_EFFECT = (
    "keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "sslcompression",
    "sslsni", "fallback_application_name", "load_balance_hosts", "connection_limit", "pool_timeout",
    "socket_timeout", "statement_cache_size", "prepared_statement_cache_size", "supa",
)  # fmt: skip


class InvalidUrl(Exception):
    """The message holds no part of the URL, which has the password."""


@dataclass(frozen=True, slots=True)
class PostgresqlUrl:
    dsn: str
    """What asyncpg is given."""
    connect_timeout_s: int | None
    is_pooled: bool


def read_url(url: str) -> PostgresqlUrl:
    base, _, query = url.partition("?")
    try:
        options = dict(parse_qsl(query, strict_parsing=True))
    except ValueError:
        raise InvalidUrl("its parameters should be NAME=VALUE, with & between them") from None
    for name in _WITHOUT_EFFECT:
        if options.pop(name, None):
            logger.warning("%s in the database's URL has no effect.", name)
    if not (timeout := options.pop("connect_timeout", "0")).isdecimal():
        raise InvalidUrl("connect_timeout should be a whole number of seconds")
    if (pooled := options.pop("pgbouncer", "false").lower()) not in _TRUE + _FALSE:
        raise InvalidUrl("pgbouncer should be true or false")
    if (schema := options.pop("schema", "public")) != "public":  # Prisma's name for it
        options.setdefault("search_path", schema)
    if options.pop("gssencmode", None) == "require":
        raise InvalidUrl("gssencmode=require is not supported")
    _translate_tls(options)
    dsn = f"{base}?{urlencode(options)}" if options else base
    return PostgresqlUrl(dsn, int(timeout) or None, pooled in _TRUE)


def _translate_tls(options: dict[str, str]) -> None:
    if mode := options.pop("ssl", "").lower():  # In SQLAlchemy's URLs it is a mode's name.
        modes = dict.fromkeys(_TRUE, "require") | dict.fromkeys(_FALSE, "disable")
        options.setdefault("sslmode", modes.get(mode, mode))
    root = options.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    mode = options.get("sslmode") or os.environ.get("PGSSLMODE", "")

    binding = options.pop("channel_binding", "prefer")
    if binding not in ("require", "prefer", "disable"):
        raise InvalidUrl("channel_binding should be require, prefer or disable")
    if binding == "require" or root == "system":
        if mode == "disable":
            raise InvalidUrl("channel_binding=require and sslrootcert=system need TLS")
        # asyncpg has no channel binding. A verified certificate keeps an impostor out as well.
        if mode != "verify-ca" or root == "system":
            mode = options["sslmode"] = "verify-full"
    if binding == "require":
        logger.info("In place of channel binding, the database's certificate is verified.")

    has_root = root or os.path.exists(os.path.expanduser("~/.postgresql/root.crt"))  # noqa: PTH110, PTH111
    if root == "system" or (mode == "verify-full" and not has_root):
        if not (system_roots := ssl.get_default_verify_paths().cafile):
            raise InvalidUrl("this system has no CA certificates, so name a file in sslrootcert")
        options["sslrootcert"] = system_roots
