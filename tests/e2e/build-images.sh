#!/usr/bin/env bash
# Builds the images for the private cluster from the project's Dockerfiles, and prints their names.
set -euo pipefail
cd "$(dirname "$0")/../.."
version=$(sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
# A second run waits, and then finds the layers made.
exec 9<tests/e2e/build-images.sh
flock 9
log=$(mktemp) context=$(mktemp -d) released=$(mktemp -d)
trap 'rm -r "$log" "$context" "$released"' EXIT

build() {
  echo "Building $1" >&2
  tests/e2e/cluster.sh build "$@" &>"$log" || { cat "$log" >&2; exit 1; }
  echo "$1"
}

for target in control runtime; do build "wakeful-$target:$version" . --target "$target"; done
if tests/e2e/export-release.sh "$released"; then
  for target in control runtime; do
    build "wakeful-released-$target:$version" "$released" --target "$target"
  done
fi
build "wakeful-example-handler:$version" examples/handler

llama=${CLUSTER_DIR:-${TMPDIR:-/tmp}/wakeful-cluster}/llama
if [[ -x $llama/bin/llama-server ]]; then
  mkdir "$context/app"
  ldd "$llama/bin/llama-server" | awk -v own="$llama/" 'index($3, own) == 1 { print $3 }' |
    xargs cp --dereference --preserve=timestamps -t "$context/app" "$llama/bin/llama-server"
  cp tests/e2e/llama-server/Dockerfile "$context"
  build "wakeful-llama-server:$version" "$context"
fi
