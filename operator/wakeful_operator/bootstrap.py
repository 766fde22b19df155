"""`python -m wakeful_operator.bootstrap`: the chart's Job, which creates the Secrets once.

Keys generated in a Helm template would differ at each `helm template`, and a GitOps tool would keep
rotating them. The Job may create Secrets but not read them.
"""

import argparse
import asyncio
import secrets
from http import HTTPStatus

import yaml

from wakeful_api.contract.signing import Signer
from wakeful_api.kube import Kind, Kube, KubeError, connect

OPERATOR_KEY_FILE = "operator-key.pem"
"""The operator's own key, in the same Secret as the signing key. Gateways do not mount it."""
_SECRETS = Kind("v1", "Secret", "secrets")


async def _create_once(kube: Kube, namespace: str, name: str, data: dict[str, str]) -> None:
    metadata = {"name": name, "labels": {"app.kubernetes.io/name": "wakeful"}}
    try:
        secret = {"metadata": metadata, "stringData": data}
        await kube.request("POST", _SECRETS.path(namespace), secret)
        print(f"Created the Secret {name}.")
    except KubeError as error:
        if error.status != HTTPStatus.CONFLICT:
            raise SystemExit(f"Cannot create the Secret {name}: {error}") from None
        print(f"Kept the Secret {name}.")


async def _create_secrets(namespace: str, signing_name: str | None, keys_name: str | None) -> None:
    async with connect() as kube:
        if signing_name:
            files = ("signing-key.pem", OPERATOR_KEY_FILE)
            pems = {file: Signer.generate().to_pem().decode() for file in files}
            await _create_once(kube, namespace, signing_name, pems)
        if keys_name:
            key = f"wk-{secrets.token_urlsafe(32)}"
            admin = {"name": "admin", "key": key, "endpoints": ["*/*"], "manage": True}
            keys = yaml.safe_dump([admin])
            await _create_once(kube, namespace, keys_name, {"keys.yaml": keys, "admin-key": key})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--namespace", required=True)
    parser.add_argument("--signing-secret")
    parser.add_argument("--keys-secret")
    args = parser.parse_args()
    asyncio.run(_create_secrets(args.namespace, args.signing_secret, args.keys_secret))
