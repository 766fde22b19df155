"""Reads the flags from the command line, and those that it leaves out from the environment."""

import argparse
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from wakeful_api.resource.engines import Engine
from wakeful_api.resource.mistakes import nearest
from wakeful_cli.errors import UserError
from wakeful_cli.serve.flags import FOR_LLAMACPP, GROUPS, NO_EFFECT, Flag, read_switch
from wakeful_cli.serve.llama_server import REFUSED

_FLAGS = [*(flag for group in GROUPS.values() for flag in group), *NO_EFFECT]
_BY_NAME = {name: flag for flag in _FLAGS for name in flag.names}
_REFUSALS = {name: cause for names, cause in REFUSED.items() for name in names.split()}
_LOOKS_LIKE_FLAG = re.compile(r"(--?[A-Za-z][-\w.]*)(=.*)?", re.DOTALL)
# Newer llama-servers give --flash-attn a value, and older ones do not.
_NUM_VALUES = {"--flash-attn": "?", "--control-vector-layer-range": 2}
_POSITIONAL = "MODEL"


@dataclass
class ParsedFlags:
    """The flags that were set, keyed by each flag's first spelling."""

    values: dict[str, Any] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    """The spelling or the variable that the user wrote."""
    for_llamacpp: list[str] = field(default_factory=list)
    """The words that llama-server is given, in order, since some of its flags may be repeated."""

    def __getitem__(self, flag: str) -> Any:
        assert _BY_NAME[flag].names[0] == flag
        return self.values.get(flag)

    def mistake(self, flag: str, cause: str) -> UserError:
        return UserError(f"{self.sources.get(flag, flag)}: {cause}")

    def warnings(self, engine: Engine) -> list[str]:
        passed_on = FOR_LLAMACPP if engine is Engine.LLAMACPP else ()
        return [
            f"{self.sources[flag.names[0]]} has no effect here: {flag.help}."
            for flag in NO_EFFECT
            if flag.names[0] in self.sources and flag.names[0] not in passed_on
        ]

    def variables(self) -> list[str]:
        return [each for each in self.sources.values() if each[0] != "-" and each != _POSITIONAL]

    def add(self, flag: Flag, source: str, text: str) -> None:
        name = flag.names[0]
        self.sources[name] = source
        try:
            if flag.is_list:
                parts = filter(None, map(str.strip, text.split(",")))
                self.values[name] = [*self.values.get(name, []), *parts]
            else:
                self.values[name] = (flag.read or read_switch)(text.strip())
        except ValueError as error:
            raise self.mistake(name, str(error)) from None


def parse(arguments: Sequence[str], environment: Mapping[str, str]) -> ParsedFlags:
    """Exits for `--help`, and with status 2 for an unknown flag."""
    args = ParsedFlags()
    parser = _parser(args)
    model = parser.parse_args(list(_normalize_arguments(arguments, parser))).model_argument
    if model is not None:
        if "--model" in args.values:
            parser.error(f"the model is given twice: {model} and {args['--model']}")
        args.add(_BY_NAME["--model"], _POSITIONAL, model)
    for flag in _FLAGS:
        for variable in flag.variables.split():
            if flag.names[0] not in args.values and environment.get(variable, "").strip():
                args.add(flag, variable, environment[variable])
    if args["--hf-repo"]:
        if "--model" in args.values:
            parser.error(f"the model is given twice: {args['--hf-repo']} and {args['--model']}")
    elif args["--hf-file"]:
        parser.error("name the file's repository with -hf")
    elif "--model" not in args.values:
        parser.error("name a model: as the argument, with --model-id or -m, or in MODEL_ID")
    return args


def _normalize_arguments(
    arguments: Sequence[str], parser: argparse.ArgumentParser
) -> Iterator[str]:
    words = pairwise([*arguments, ""])
    for word, following in words:
        word = _normalize(word, parser)
        if word == "--engine-args":  # Its value looks like a flag, so argparse needs it attached.
            word += f"={following}"
            next(words, None)
        elif word == "-lv" and following.isdecimal():  # Older llama-servers meant --low-vram.
            word = "--verbosity"
        yield word


def _normalize(argument: str, parser: argparse.ArgumentParser) -> str:
    """Rejects an unknown flag, since argparse alone would take `-mx` for `-m x`."""
    if not (match := _LOOKS_LIKE_FLAG.fullmatch(argument)) or argument in ("-h", "--help"):
        return argument
    name = match[1].replace("_", "-")
    if name in _REFUSALS:
        parser.error(f"{match[1]} cannot be used: {_REFUSALS[name]}")
    if name not in _BY_NAME:
        suggestion = nearest(name, _BY_NAME, cutoff=0.75)
        parser.error(
            f"unknown flag {match[1]}" + (f"; did you mean {suggestion}?" if suggestion else "")
        )
    return name + (match[2] or "")


def _parser(args: ParsedFlags) -> argparse.ArgumentParser:
    class Collect(argparse.Action):
        def __call__(self, _: object, __: object, text: Any, name: str | None = None) -> None:
            assert name
            flag = _BY_NAME[name]
            args.add(flag, name, text if isinstance(text, str) else "true")
            if flag.names[0] in FOR_LLAMACPP:
                values = ["on"] if text is None else text if isinstance(text, list) else [text]
                args.for_llamacpp += [flag.names[0], *values]

    parser = argparse.ArgumentParser(
        prog="wakeful serve",
        usage="%(prog)s MODEL [flags]",
        description="Serve one model, with no gateway.",
        epilog="With a GGUF, llama-server is also given its flags for devices, memory, caches,"
        " samplers and drafts. Its other flags, and the usual ones of TGI's launcher, are named in"
        " the log as having no effect, or else refused with the reason.",
        allow_abbrev=False,
    )
    parser.add_argument("model_argument", nargs="?", help=argparse.SUPPRESS)
    for title, flags in [*GROUPS.items(), (None, NO_EFFECT)]:
        group = parser.add_argument_group(title)
        for flag in flags:
            variables = "".join(f" [${each}]" for each in flag.variables.split())
            count: Any = _NUM_VALUES.get(flag.names[0], None if flag.read else 0)
            group.add_argument(
                *flag.names,
                action=Collect,
                nargs=count,
                metavar="X",
                help=flag.help + variables if title else argparse.SUPPRESS,
            )
    return parser
