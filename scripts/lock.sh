#!/usr/bin/env bash
# Rewrites requirements/*.txt, the versions that the images and `make install` use.
# Existing pins are kept where pyproject.toml allows; pass --upgrade to move them all.
set -euo pipefail
cd "$(dirname "$0")/.."

compile() {
  local output=requirements/$1.txt
  shift
  .venv/bin/uv pip compile --quiet --system-certs --python-version 3.11 --python-platform linux \
    --no-annotate --custom-compile-command "make lock" --output-file "$output" "$@"
}

# Only torch's CUDA build needs these, so they have a file of their own.
cuda='^(nvidia-|cuda-|triton)'

compile dev pyproject.toml --extra runtime --extra dev "$@"
# The tests run Triton's interpreter and compiler, which need no GPU.
sed -i -E "s/^triton==.*/&; sys_platform == 'linux'/; /^triton/!{/$cuda/d;}" requirements/dev.txt
compile runtime pyproject.toml --extra runtime --constraint requirements/dev.txt
sed -i -E "/$cuda/d" requirements/runtime.txt
compile cuda pyproject.toml --extra runtime --constraint requirements/dev.txt "$@"
sed -i -E "/^#|$cuda/!d" requirements/cuda.txt
compile control pyproject.toml --constraint requirements/dev.txt
echo hatchling | compile build - "$@"
