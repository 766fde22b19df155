"""Lets a Python that has torch and transformers run the tests, without installing anything."""

import os
import sys
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).parents[2]

_VARIABLES = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OMP_WAIT_POLICY": "PASSIVE",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "PYTHONUNBUFFERED": "1",
}


def prepare_environment(scratch: Path, wheels: Path) -> tuple[dict[str, str], list[str]]:
    """Returns the variables for the checks' processes, and the wheels that were unpacked."""
    site, unpacked = scratch / "site", []
    site.mkdir()
    for wheel in sorted(wheels.glob("{}.{}/*.whl".format(*sys.version_info))):
        name, version = wheel.name.split("-")[:2]
        if _installed_version(name) != version:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(site)
            unpacked.append(f"{name} {version}")
    paths = [site, ROOT]
    if not _installed_version("wakeful"):
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())
        packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
        paths += [(ROOT / package).parent for package in packages]
        # The runtime reads its own version from its metadata.
        version = project["project"]["version"]
        (info := site / f"wakeful-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: wakeful\nVersion: {version}\n")
    path = os.pathsep.join(filter(None, [*map(str, paths), os.environ.get("PYTHONPATH")]))
    # A process that is killed cannot remove its temporary files, such as the benchmark's model.
    return os.environ | _VARIABLES | {"PYTHONPATH": path, "TMPDIR": str(scratch)}, unpacked


def _installed_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
