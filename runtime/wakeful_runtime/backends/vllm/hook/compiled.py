"""Gathers what vLLM and its libraries compile in one folder, and packs that for the next start."""

import os
import sys
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO

_FOLDERS = {
    "VLLM_CACHE_ROOT": "vllm",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TRITON_CACHE_DIR": "triton",
    "FLASHINFER_WORKSPACE_BASE": "flashinfer",
    "TILELANG_CACHE_DIR": "tilelang",
    "CUDA_CACHE_PATH": "cuda",
}


class CompiledCode:
    def __init__(self) -> None:
        """Must come before the imports. A folder that the user or the image has set stays."""
        # The caches hold absolute paths, so this has to be the same in every pod.
        self._root = Path("~/.cache/wakeful-compiled").expanduser()
        self._packed: set[tuple[str, int]] = set()
        for variable, name in _FOLDERS.items():
            os.environ.setdefault(variable, str(self._root / name))

    def unpack(self, path: str) -> None:
        """Takes nothing from an archive that is damaged, so vLLM compiles again and replaces it."""
        try:
            with zipfile.ZipFile(path) as archive:
                if name := archive.testzip():
                    raise zipfile.BadZipFile(f"{name} is damaged")
                for entry in archive.infolist():
                    extracted = Path(archive.extract(entry, self._root))
                    # FlashInfer's ninja rebuilds a file unless its time is right to the nanosecond.
                    os.utime(extracted, ns=(int(entry.comment),) * 2)
                    extracted.chmod(entry.external_attr >> 16 & 0o755 | 0o600)
        except FileNotFoundError:
            return
        except (OSError, EOFError, ValueError, RuntimeError, zipfile.error, zlib.error) as error:
            print(f"The compiled code in {path} cannot be used: {error}", file=sys.stderr)
            return
        self._packed = self._list()
        print(f"Took {len(self._packed)} files of compiled code from the cache.", file=sys.stderr)

    def pack(self, output: IO[bytes]) -> bool:
        """Returns False if nothing has been compiled since the last archive."""
        if (files := self._list()) <= self._packed:
            return False
        try:
            with zipfile.ZipFile(
                output, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
            ) as archive:
                for name, _ in sorted(files):
                    with suppress(FileNotFoundError):
                        modified_ns = (self._root / name).stat().st_mtime_ns
                        archive.write(self._root / name, name)
                        archive.getinfo(name).comment = b"%d" % modified_ns
        except OSError as error:
            print(f"The compiled code cannot be packed: {error}", file=sys.stderr)
            return False
        self._packed = files
        return True

    def _list(self) -> set[tuple[str, int]]:
        """The name and size of each file. Times are left out, since a start rewrites some files."""
        files = set()
        for parent, _, names in os.walk(self._root):
            for path in (Path(parent, name) for name in names):
                with suppress(FileNotFoundError):
                    files.add((str(path.relative_to(self._root)), path.stat().st_size))
        return files
