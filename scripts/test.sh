#!/usr/bin/env bash
# usage: test.sh [PYTEST_FLAG...]
# Runs every test. The cluster's mostly wait, so they run beside the rest, and are shown after them.
set -uo pipefail
cd "$(dirname "$0")/.."
log=$(mktemp)

# In a process group of its own, so that Ctrl-C can be passed on to all of it.
set -m
tests/e2e/run.sh .venv/bin/pytest tests/e2e --durations=10 </dev/null &>"$log" &
cluster=$!
set +m
trap 'kill -TERM -- "-$cluster" 2>/dev/null; wait; rm "$log"' EXIT

# The cluster's tests have deadlines, so the rest yield the processors to them.
nice -n 5 .venv/bin/pytest --ignore tests/e2e --durations=10 "$@"
status=$?
echo "Waiting for the cluster's tests."
wait "$cluster" || status=$?
cat "$log"
exit "$status"
