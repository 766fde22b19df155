"""Finds the logins that may open a repository: in pull Secrets, Docker's settings and the cloud."""

import base64
import json
import logging
import os
import re
import subprocess
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.model_store.oci.reference import DOCKER_HUB, Reference, canonical_host
from wakeful_runtime.utils.env import read_env

logger = logging.getLogger(__name__)

Login = tuple[str, str]
"""A user's name and password."""

_ECR = re.compile(r"\d{12}\.dkr\.ecr(?:-fips)?\.([-a-z0-9]+)\.amazonaws\.com(?:\.cn)?")
_GOOGLE = re.compile(r"(?:[a-z]+\.)?gcr\.io|[-a-z0-9]+-docker\.pkg\.dev")


def find_logins(reference: Reference) -> Iterator[Login]:
    """Yields them in the order in which to try them. A later one is looked up only if needed."""
    if mounted := read_env("WAKEFUL_PULL_SECRETS_DIR"):
        for path in sorted(Path(mounted).glob("*/.docker*")):
            yield from _logins_in(path, reference)
    own = Path(read_env("DOCKER_CONFIG") or "~/.docker").expanduser() / "config.json"
    if own.is_file():
        yield from _logins_in(own, reference)
        yield from _ask_helper(_read(own), reference.host)
    if ecr := _ECR.fullmatch(reference.host):
        yield from _ecr_login(region=ecr[1])
    if _GOOGLE.fullmatch(reference.host):
        from wakeful_runtime.model_store.google_identity import GoogleIdentity

        if token := GoogleIdentity().token():
            yield "oauth2accesstoken", token


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise _unreadable(path, error) from None


def _logins_in(path: Path, reference: Reference) -> list[Login]:
    config = _read(path)
    try:
        entries = config if path.name == ".dockercfg" else config.get("auths") or {}
        keys = sorted((key for key in entries if _covers(key, reference)), key=len, reverse=True)
        return [login for key in keys if (login := _login_of(entries[key]))]
    except (AttributeError, ValueError, TypeError) as error:
        raise _unreadable(path, error) from None


def _covers(key: str, reference: Reference) -> bool:
    """Matches as the kubelet does: a `*` stands for one label, and a path is a prefix."""
    host, _, path = re.sub(r"^https?://", "", key).partition("/")
    path = re.sub(r"^v[12](/|$)", "", path).strip("/")
    patterns, labels = (re.split("[.:]", each) for each in (canonical_host(host), reference.host))
    is_host = len(patterns) == len(labels) and all(map(fnmatchcase, labels, patterns))
    return is_host and f"{reference.repository}/".startswith(f"{path}/".lstrip("/"))


def _login_of(entry: dict[str, str]) -> Login | None:
    user, password = entry.get("username", ""), entry.get("password", "")
    if entry.get("auth"):
        user, _, password = base64.b64decode(entry["auth"]).decode().partition(":")
    password = (password or entry.get("identitytoken", "")).strip()
    return (user, password) if password else None


def _ask_helper(config: dict[str, Any], host: str) -> Iterator[Login]:
    """Docker Desktop keeps its logins in the system's keychain."""
    server = "https://index.docker.io/v1/" if host == DOCKER_HUB else host
    if not (helper := (config.get("credHelpers") or {}).get(server) or config.get("credsStore")):
        return
    command = [f"docker-credential-{helper}", "get"]
    try:
        ended = subprocess.run(command, input=server.encode(), capture_output=True, timeout=60)
        if ended.returncode == 0:  # It fails if it has no login for this server.
            found = json.loads(ended.stdout)
            yield found["Username"], found["Secret"]
    except (OSError, ValueError, KeyError, subprocess.TimeoutExpired) as error:
        logger.warning("%s gave no login (%s).", command[0], type(error).__name__)


def _ecr_login(region: str) -> Iterator[Login]:
    from botocore import exceptions, session

    # A pod assumes its node's IAM role only if the user turns this look-up on.
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    try:
        reply = session.Session().create_client("ecr", region).get_authorization_token()
    except (exceptions.BotoCoreError, exceptions.ClientError) as error:
        logger.warning("ECR gave this pod no login (%s).", type(error).__name__)
        return
    if login := _login_of({"auth": reply["authorizationData"][0]["authorizationToken"]}):
        yield login


def _unreadable(path: Path, error: Exception) -> FatalError:
    # The error's text could quote a password.
    return FatalError(
        FailureReason.ACCESS_DENIED,
        f"{path} holds no Docker logins ({type(error).__name__}). Make a pull Secret with"
        " `kubectl create secret docker-registry`.",
    )
