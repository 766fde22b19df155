from tests.cli.commands import start, tiny  # noqa: F401
