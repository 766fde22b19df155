#!/usr/bin/env bash
# install.sh FOLDER: installs the agent SDKs there, at their pinned versions.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
bin=$here/../../.venv/bin
folder=$1

"$bin/uv" venv --quiet --allow-existing --python "$bin/python" "$folder"
"$bin/uv" pip sync --quiet --system-certs --python "$folder/bin/python" "$here/requirements.txt"
cp "$here"/package{,-lock}.json "$folder"
npm ci --prefix "$folder" --loglevel error --ignore-scripts --no-audit --no-fund --no-update-notifier
