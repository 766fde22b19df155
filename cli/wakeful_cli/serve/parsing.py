"""Reads the flags from the command line, and those that it leaves out from the environment."""

import argparse
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from wakeful_api.resource.engines import Engine
from wakeful_api.resource.mistakes import nearest
from wakeful_cli.errors import UserError
from wakeful_cli.serve.flags import FOR_LLAMACPP, GROUPS, NO_EFFECT, Flag, read_switch

_FLAGS = [*(flag for group in GROUPS.values() for flag in group), *NO_EFFECT]
_BY_NAME = {name: flag for flag in _FLAGS for name in flag.names}
_LOOKS_LIKE_FLAG = re.compile(r"(--?[A-Za-z][-\w]*)(=.*)?", re.DOTALL)
# Newer llama-servers give it a value, and older ones do not.
_VALUE_IS_OPTIONAL = "--flash-attn"
_POSITIONAL = "MODEL"


@dataclass
class ParsedFlags:
    """The flags that were set, keyed by each flag's first spelling."""

    values: dict[str, Any] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    """The spelling or the variable that the user wrote."""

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
        return [each for each in self.sources.values() if each.isupper() and each != _POSITIONAL]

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
    words = iter(arguments)
    for word in words:
        word = _normalize(word, parser)
        # The value of --engine-args looks like a flag, so argparse needs it attached.
        yield f"{word}={next(words, '')}" if word == "--engine-args" else word


def _normalize(argument: str, parser: argparse.ArgumentParser) -> str:
    """Rejects an unknown flag, since argparse alone would take `-mx` for `-m x`."""
    if not (match := _LOOKS_LIKE_FLAG.fullmatch(argument)) or argument in ("-h", "--help"):
        return argument
    name = match[1].replace("_", "-")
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
            args.add(_BY_NAME[name], name, text if isinstance(text, str) else "true")

    parser = argparse.ArgumentParser(
        prog="wakeful serve",
        usage="%(prog)s MODEL [flags]",
        description="Serve one model, with no gateway.",
        epilog=f"With a GGUF, llama-server is also given {', '.join(FOR_LLAMACPP)}. The other usual"
        " flags of TGI's launcher and of llama-server are accepted, and the log says that they"
        " have no effect.",
        allow_abbrev=False,
    )
    parser.add_argument("model_argument", nargs="?", help=argparse.SUPPRESS)
    for title, flags in [*GROUPS.items(), (None, NO_EFFECT)]:
        group = parser.add_argument_group(title)
        for flag in flags:
            variables = "".join(f" [${each}]" for each in flag.variables.split())
            count: Any = "?" if _VALUE_IS_OPTIONAL in flag.names else None if flag.read else 0
            group.add_argument(
                *flag.names,
                action=Collect,
                nargs=count,
                metavar="X",
                help=flag.help + variables if title else argparse.SUPPRESS,
            )
    return parser
