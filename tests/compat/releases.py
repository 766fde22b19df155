"""The recorded releases: a folder of data files for each, which `tests.compat.record` wrote."""

from pathlib import Path

import pytest
import yaml

RELEASED = Path(__file__).with_name("released")
RELEASES = sorted(
    (folder for folder in RELEASED.iterdir() if folder.is_dir()),
    key=lambda folder: [int(part) for part in folder.name.split(".")],
)
"""The oldest first."""
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def load(release, name):
    return yaml.load((release / f"{name}.yaml").read_text(), yaml.CSafeLoader)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data):
        return True


def save(release, name, data):
    text = yaml.dump(data, Dumper=_Dumper, default_flow_style=None, width=200, allow_unicode=True)
    (release / f"{name}.yaml").write_text(text)
