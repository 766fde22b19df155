from tests.cli.commands import WAKEFUL, Command, start, tiny  # noqa: F401
