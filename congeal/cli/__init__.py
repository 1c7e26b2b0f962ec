"""The `congeal` command. Each module here adds a subcommand with its `configure` and `run`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import congeal
from congeal.cli import bench, doctor, draw, export, inspect, run
from congeal.inspection.text import printable

_COMMANDS = {
    "inspect": inspect,
    "draw": draw,
    "export": export,
    "run": run,
    "bench": bench,
    "doctor": doctor,
}
_BAD_INPUT, _INTERRUPTED, _BROKEN_PIPE = 2, 130, 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(_BAD_INPUT, f"congeal: {printable(message)} (see `{self.prog} --help`)\n")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status. A failure is one line on stderr."""
    parser = _Parser(prog="congeal", description="Look inside, run and time a saved program.")
    parser.add_argument("--version", action="version", version=f"congeal {congeal.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run=module.run)
        module.configure(command)
    options = parser.parse_args(arguments)
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")  # a model's names may not suit the terminal
    try:
        options.run(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        return _BROKEN_PIPE
    except Exception as error:
        if os.environ.get("CONGEAL_TRACEBACK") == "full":
            raise
        print(f"congeal: {printable(_message(error))}", file=sys.stderr)
        return _BAD_INPUT
    return 0


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    notes = getattr(error, "__notes__", [])
    speaks_for_itself = isinstance(error, (ValueError, OSError)) and str(error) and not notes
    text = str(error) if speaks_for_itself else f"{type(error).__name__}: {error}"
    return "; ".join([text, *notes]).replace("\n", " ")
