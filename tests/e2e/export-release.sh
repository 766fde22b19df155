#!/usr/bin/env bash
# usage: export-release.sh FOLDER
# Writes the source of the newest recorded release into FOLDER, for the upgrade test.
set -euo pipefail
folder=$(realpath -m "$1")
cd "$(dirname "$0")/../.."
commit=$(cat "$(printf '%s\n' tests/compat/released/*/commit | sort --version-sort | tail -n 1)")
if ! git cat-file -e "$commit" 2>/dev/null; then
  echo "This checkout lacks the released commit $commit: try git fetch --unshallow." >&2
  exit 1
fi
mkdir -p "$folder"
git archive "$commit" | tar -x -C "$folder"
# With the current Dockerfile and pins, its images share every large layer with the current ones.
cp -rp Dockerfile requirements "$folder"
