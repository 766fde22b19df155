"""Runs one replica in this process, and prints where it listens."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.http.server import ListenError, is_loopback
from wakeful_api.resource.status import Task
from wakeful_api.telemetry.logs import configure_logging
from wakeful_cli.hints import base_url, curl_line
from wakeful_cli.serve.model import read_settings
from wakeful_cli.serve.parsing import parse
from wakeful_cli.serve.responses import ResponsesInMemory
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
    options = replace(read_server_options(args, os.environ), responses=ResponsesInMemory())
    if variables := args.variables():
        logger.info("From the environment: %s.", ", ".join(variables))
    for warning in args.warnings(settings.engine):
        logger.warning("%s", warning)
    if options.api_key is None and not is_loopback(options.host):
        logger.warning("There is no --api-key: whoever reaches the port may use the model.")
    # A log collector would reject a line that is not JSON.
    terminal = Terminal(logger if args["--json-output"] else None)
    # An orderly exit would tear the interpreter down under a thread that is still loading.
    os._exit(_serve(settings, read_tuning(args), options, terminal))


def _serve(
    settings: RuntimeSettings, tuning: Tuning, options: ServerOptions, terminal: Terminal
) -> int:
    name = options.alias or settings.model

    def on_ready(port: int, task: Task) -> None:
        terminal.close()
        url = base_url(options.host, port)
        hint = curl_line(url, name, needs_key=options.api_key is not None, task=task)
        if options.has_console:
            terminal.say(f"Console: {url}/console/")
        terminal.say(f"{name} is ready at {url}/v1. Try:\n  {hint}")

    try:
        serve(
            settings,
            tuning,
            options,
            on_download=lambda download: terminal.show_download(settings.model, download),
            on_ready=on_ready,
        )
    except (FatalError, ListenError) as error:
        terminal.close()
        terminal.error(str(error))
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        terminal.close()
    return 0
