"""One replica in this process, and what it says on the terminal."""

import logging
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.http.server import ListenError, is_loopback
from wakeful_api.resource.status import Task
from wakeful_api.telemetry.logs import configure_logging
from wakeful_cli.hints import base_url, curl_line
from wakeful_cli.serve.model import read_settings
from wakeful_cli.serve.parsing import parse
from wakeful_cli.serve.server import (
    count_gpus,
    read_gpus,
    read_server_options,
    read_tuning,
    read_variables,
)
from wakeful_cli.terminal import Terminal
from wakeful_runtime.entrypoints.standalone import ServerOptions, serve
from wakeful_runtime.tuning import Tuning

logger = logging.getLogger(__name__)


def run(arguments: Sequence[str]) -> NoReturn:
    args = parse(arguments, os.environ)
    os.environ.update(read_variables(args, os.environ))
    configure_logging()
    settings = read_settings(args, gpus=read_gpus(args, present=count_gpus(os.environ)))
    front = read_server_options(args, os.environ)
    if variables := args.variables():
        logger.info("From the environment: %s.", ", ".join(variables))
    for notice in args.notices(settings.engine):
        logger.warning("%s", notice)
    if front.api_key is None and not is_loopback(front.host):
        logger.warning("There is no --api-key: whoever reaches the port may use the model.")
    # An orderly exit would tear the interpreter down under a thread that is still loading.
    terminal = _LogScreen() if args["--json-output"] else Terminal()
    os._exit(_serve(settings, read_tuning(args), front, terminal))


class _LogScreen(Terminal):
    """For a log collector, which would trip over a line that is not JSON."""

    def say(self, line: str) -> None:
        logger.info("%s", line)


def _serve(
    settings: RuntimeSettings, tuning: Tuning, front: ServerOptions, terminal: Terminal
) -> int:
    name = front.alias or settings.model

    def on_ready(port: int, task: Task) -> None:
        terminal.close()
        url = base_url(front.host, port)
        hint = curl_line(url, name, needs_key=front.api_key is not None, task=task)
        if front.has_console:
            terminal.say(f"Console: {url}/console/")
        terminal.say(f"{name} is ready at {url}/v1. Try:\n  {hint}")

    try:
        serve(
            settings,
            tuning,
            front,
            on_download=lambda download: terminal.show_download(settings.model, download),
            on_ready=on_ready,
        )
    except (FatalError, ListenError) as error:
        terminal.close()
        if isinstance(terminal, _LogScreen):
            logger.error("%s", error)
        else:
            print(error, file=sys.stderr, flush=True)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        terminal.close()
    return 0
