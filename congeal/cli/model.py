"""The saved file and the options that the subcommands share."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from congeal import jit
from congeal.jit.loaded_method import LoadedMethod


def add_model_options(parser: argparse.ArgumentParser, default: str = "forward") -> None:
    """The file, and which of its methods."""
    parser.add_argument("file", help="a .congeal file, as `jit.save` writes")
    parser.add_argument("--method", metavar="NAME", help=f"a saved method (default: {default})")


def methods_of(layer: jit.TranslatedLayer, name: str | None = None) -> list[LoadedMethod]:
    """The saved methods, or only the one with this name."""
    methods = [item for item in vars(layer).values() if isinstance(item, LoadedMethod)]
    chosen = [method for method in methods if name in (None, method.__name__)]
    if not chosen:
        known = ", ".join(method.__name__ for method in methods) or "none"
        raise ValueError(f"the file has no method {name or 'forward'!r}; it has {known}")
    for method in (loaded.method for loaded in chosen):
        for source, value in zip(method.inputs, method.program.inputs, strict=True):
            value.name = source if isinstance(source, str) else source.name  # as `inspect` has it
    return chosen


def load_method(options: argparse.Namespace) -> LoadedMethod:
    """The method that was asked for; by default the only one, or else `forward`."""
    layer = jit.load(options.file)
    methods = methods_of(layer, options.method)
    return methods[0] if len(methods) == 1 else methods_of(layer, "forward")[0]


def by_input(method: LoadedMethod, option: str, pairs: Sequence[str]) -> dict[str, str]:
    """The values of an option that is given as NAME=VALUE, by the name of an input."""
    names, found = [str(spec.name) for spec in method.specs()], dict[str, str]()
    for pair in pairs:
        name = max((name for name in names if pair.startswith(f"{name}=")), key=len, default=None)
        if name is None:
            problem = "names no input" if "=" in pair else "is not of the form NAME=VALUE"
            raise ValueError(f"{option} {pair} {problem}; the inputs are: {', '.join(names)}")
        if name in found:
            raise ValueError(f"{option} is given twice for `{name}`")
        found[name] = pair[len(name) + 1 :]
    return found
