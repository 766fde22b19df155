#!/usr/bin/env bash
# usage: install.sh PYTHON CPU_INDEX LOCK
# Installs one of requirements/*.txt, and the project itself, into .venv.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$1 cpu_index=$2 locks=(--requirement "$3")

if [[ ! -x .venv/bin/uv ]]; then
  "$python" -c 'import sys; sys.exit("Wakeful needs Python 3.11 or newer: set PYTHON" if sys.version_info < (3, 11) else 0)'
  echo "Making .venv with $("$python" --version)."
  "$python" -m venv .venv
  .venv/bin/python -m pip install --quiet --disable-pip-version-check "$(grep '^uv==' requirements/dev.txt)"
fi
pip=(.venv/bin/python -m pip --disable-pip-version-check)

# uv does not read pip's settings, and a machine without internet names its mirror there.
if index=${PIP_INDEX_URL:-$("${pip[@]}" config get global.index-url 2>/dev/null)}; then
  export UV_DEFAULT_INDEX=${UV_DEFAULT_INDEX:-$index}
fi

# PyPI's torch for Linux brings gigabytes of CUDA libraries. Without a GPU, take the CPU build.
if [[ $(uname) == Linux ]] && torch=$(grep '^torch==' "$3"); then
  if nvidia-smi --list-gpus &>/dev/null; then
    locks+=(--requirement requirements/cuda.txt)
  else
    echo "Installing $torch for the CPU."
    # First wherever pip already looks, since it may have a mirror of that build.
    install=("${pip[@]}" install --no-deps --no-compile "$torch+cpu")
    "${install[@]}" --quiet 2>/dev/null || "${install[@]}" --index-url "$cpu_index"
  fi
fi

.venv/bin/uv pip install --system-certs --python .venv/bin/python --no-deps "${locks[@]}" --editable .
