"""Resolves a container's environment variables as the kubelet does, with the same errors."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from wakeful_api.resource.base import Manifest, parse_quantity
from wakeful_cli.manifests.sources import decode
from wakeful_runtime.utils.machine import thread_count

# Local mode drops these: it uses the user's own Hugging Face cache, uncapped, and the user's GPUs.
_POD_ONLY = ("WAKEFUL_CACHE_DIR", "WAKEFUL_CACHE_MAX_BYTES", "NVIDIA_VISIBLE_DEVICES")
_REFERENCE = re.compile(r"\$(?:\$|\(([^)]*)\))")
_SUBSCRIPT = re.compile(r"metadata\.(labels|annotations)\['(.+)'\]")
LOOPBACK = "127.0.0.1"


class ContainerConfigError(Exception):
    """The kubelet's CreateContainerConfigError."""


@dataclass(frozen=True)
class EnvResolver:
    get_object: Callable[[str, str, str], Manifest | None]
    secrets_dir: Path | None

    def of(self, pod: Manifest, container: Manifest) -> dict[str, str]:
        namespace = pod["metadata"]["namespace"]
        values: dict[str, str] = {}
        for source in container.get("envFrom", []):
            for field, kind in (("configMapRef", "ConfigMap"), ("secretRef", "Secret")):
                data = self._object_data(kind, namespace, source[field]) if field in source else {}
                values |= {source.get("prefix", "") + key: value for key, value in data.items()}
        for variable in container["env"]:
            if "valueFrom" not in variable:
                values[variable["name"]] = expand(variable.get("value", ""), values)
            elif (value := self._resolve_value_from(variable["valueFrom"], pod)) is not None:
                values[variable["name"]] = value
        for name, value in values.items():
            if "=" in name or "\0" in name + value:
                raise ContainerConfigError(
                    f"the variable {name!r} has = in its name, or holds a NUL"
                )
        if cpus := container.get("resources", {}).get("limits", {}).get("cpu"):
            threads = max(1, min(int(parse_quantity(cpus)), thread_count()))
            values.setdefault("WAKEFUL_THREADS", str(threads))
        return {name: value for name, value in values.items() if name not in _POD_ONLY}

    def _resolve_value_from(self, source: Manifest, pod: Manifest) -> str | None:
        namespace = pod["metadata"]["namespace"]
        for field, kind in (("configMapKeyRef", "ConfigMap"), ("secretKeyRef", "Secret")):
            if reference := source.get(field):
                name, key = reference["name"], reference["key"]
                value = self._object_data(kind, namespace, reference).get(key)
                if value is None and not reference.get("optional"):
                    raise ContainerConfigError(
                        f"couldn't find key {key} in {kind} {namespace}/{name}"
                    )
                return value
        return _pod_field(pod, source["fieldRef"]["fieldPath"]) if "fieldRef" in source else ""

    def _object_data(self, kind: str, namespace: str, reference: Manifest) -> dict[str, str]:
        name = reference["name"]
        if kind == "Secret":
            data = self._read_secret(name)
        else:
            data = (self.get_object(kind, namespace, name) or {}).get("data")
        if data is None and not reference.get("optional"):
            raise ContainerConfigError(f'{kind.lower()} "{name}" not found')
        return data or {}

    def _read_secret(self, name: str) -> dict[str, str] | None:
        if self.secrets_dir is None or "/" in name or name.startswith("."):
            return None
        try:
            return {
                # `echo` and editors add the line ending, and no token has one.
                file.name: decode(file.read_bytes()).rstrip("\r\n")
                for file in (self.secrets_dir / name).iterdir()
                if file.is_file() and not file.name.startswith(".")
            }
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise ContainerConfigError(f"cannot read {error.filename}: {error.strerror}") from None
        except ValueError:
            raise ContainerConfigError(f"a file in {self.secrets_dir / name} is not text") from None


def expand(text: str, values: dict[str, str]) -> str:
    """Replaces $(NAME) with an earlier variable, if there is one, and $$ with a dollar sign."""
    return _REFERENCE.sub(lambda m: "$" if m[1] is None else values.get(m[1], m[0]), text)


def _pod_field(pod: Manifest, path: str) -> str:
    metadata, spec = pod["metadata"], pod["spec"]
    if subscript := _SUBSCRIPT.fullmatch(path):
        return str(metadata.get(subscript[1], {}).get(subscript[2], ""))
    fields: dict[str, str] = {
        **{f"metadata.{name}": metadata[name] for name in ("name", "namespace", "uid")},
        **{f"status.{name}": LOOPBACK for name in ("podIP", "podIPs", "hostIP", "hostIPs")},
        "spec.nodeName": spec["nodeName"],
        "spec.serviceAccountName": spec.get("serviceAccountName", "default"),
    }
    if path not in fields:
        raise ContainerConfigError(f"unsupported fieldPath: {path}")
    return fields[path]
