"""Starts llama.cpp's or vLLM's server, in an image that has no Wakeful code.

Only the runtime knows the server's arguments, once it has the weights. So the image runs a launcher
script, which connects to the runtime on loopback. That connection carries the command to start (the
"order"), the server's output and its exit status. When it closes, each side knows that the other
has gone.
"""

import os
import shutil
from collections.abc import Mapping, Sequence

from wakeful_api.resource.engines import Engine

PROGRAMS = {Engine.LLAMACPP: ("llama-server",), Engine.VLLM: ("vllm", "serve")}
PORT_VARIABLE = "WAKEFUL_WORKER_PORT"
"""The runtime's port for the launcher. Without it, the launcher reads one order from stdin."""
END = b"\0exit "
"""Comes after the server's output, and before its exit status."""
SLOTS_DIR = "/var/run/wakeful-slots"
"""A volume of both containers, through which llama-server's saved slots pass."""
_LLAMACPP_IMAGE_FOLDER = "/app"

# This text is in pod templates, so any change to it rolls out every such endpoint again.
# The words of an order are only ever data to the shell. It keeps to what bash 3.2 of macOS has.
# Job control gives each child a process group. Left on, it would take a paused server for dead.
_LAUNCHER = r"""
end() { [ -z "$server" ] || kill -KILL -- "-$server" "-$watcher"; server=; } 2>/dev/null
trap 'end; exit 0' TERM INT
serve() {
  local word order=("$@") variables=()
  while IFS= read -r -d '' word <&3 || return; [ -n "$word" ]; do
    case $word in
      a*) order+=("${word:1}") ;;
      v*) variables+=("${word:1}") ;;
    esac
  done
  set -m
  (for word in "${variables[@]}"; do export "$word"; done; exec "${order[@]}") \
    </dev/null >&3 2>&3 3>&- &
  server=$!
  (read -r word <&3; kill -KILL -- "-$server") &
  watcher=$!
  set +m
  wait "$server"
  word=$?
  end
  (printf '\0exit %d\n' "$word" >&3)
} 2>/dev/null
if [ -z "$WAKEFUL_WORKER_PORT" ]; then serve "$@" 3<&0; exit; fi
echo "The output of $1 is in the log of the runtime's container."
while :; do
  { serve "$@" 3<>"/dev/tcp/127.0.0.1/$WAKEFUL_WORKER_PORT"; } 2>/dev/null
  sleep 0.05
done
"""


def command(engine: Engine) -> list[str]:
    """The program is looked for on PATH, and then where llama.cpp's images have it."""
    script = f"PATH=$PATH:{_LLAMACPP_IMAGE_FOLDER}{_LAUNCHER}"
    return ["bash", "--norc", "-c", script, "launcher", *PROGRAMS[engine]]


def is_installed(engine: Engine) -> bool:
    """Whether a launcher on this machine would find the program."""
    path = f"{os.environ.get('PATH', '')}:{_LLAMACPP_IMAGE_FOLDER}"
    return shutil.which(PROGRAMS[engine][0], path=path) is not None


def order(arguments: Sequence[str], variables: Mapping[str, str]) -> bytes:
    """Encodes the order to start. Raises `ValueError` if an argument or variable holds a NUL."""
    words = [*(f"a{each}" for each in arguments), *(f"v{k}={v}" for k, v in variables.items())]
    if any("\0" in word for word in words):
        raise ValueError("an argument holds a NUL")
    return "".join(f"{word}\0" for word in [*words, ""]).encode(errors="surrogateescape")
