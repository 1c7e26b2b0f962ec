"""Makes docs/api.md from the signatures and docstrings: `python -m tests.docs.reference`."""

import enum
import functools
import importlib
import inspect
import re
from pathlib import Path

import congeal

PAGE = Path(__file__).parents[2] / "docs" / "api.md"
HEAD = """# API reference

Every public name, with the first paragraph of its docstring; `help()` shows the rest. Tensor
functions are methods of `Tensor` too. `python -m tests.docs.reference` writes this page, and a test
fails when a name or a signature no longer matches it.
"""


def signature(thing):
    if isinstance(thing, enum.EnumType):  # Python gives it one, which differs by version
        return ""
    try:
        found = inspect.signature(thing)
    except (TypeError, ValueError):
        return ""
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values()]
    text = str(found.replace(parameters=bare, return_annotation=found.empty))
    return re.sub(r"<[^<>]*(<[^<>]*>[^<>]*)*>", "...", text)


def entry(name, thing, indent=""):
    is_described = callable(thing) or isinstance(thing, (property, functools.cached_property))
    summary = " ".join((thing.__doc__ or "").split("\n\n")[0].split()) if is_described else ""
    return f"{indent}- `{name}{signature(thing) if callable(thing) else ''}` {summary}".rstrip()


def members(cls):
    """What the class adds itself, apart from the functions that are listed already."""
    for name, member in sorted(vars(cls).items()):
        member = getattr(member, "__func__", member)
        is_method = inspect.isfunction(member) or isinstance(member, property)
        is_listed = name == "forward" or (cls is congeal.Tensor and name in congeal.__all__)
        if is_method and not name.startswith("_") and not is_listed:
            yield entry(name, member, "  ")


def sections(path, seen):
    module = importlib.import_module(path)
    public = {name: getattr(module, name) for name in sorted(getattr(module, "__all__", ()))}
    lines = []
    for name, thing in public.items():
        if not inspect.ismodule(thing):
            is_new = inspect.isclass(thing) and thing not in seen
            lines += [entry(name, thing), *(members(thing) if is_new else ())]
            seen.update([thing] * is_new)
    yield from ["", f"## `{path}`", "", *lines] if lines else ()
    for name, thing in public.items():
        if inspect.ismodule(thing) and thing.__name__ == f"{path}.{name}":
            yield from sections(thing.__name__, seen)


def reference():
    return HEAD + "\n".join(sections("congeal", set())) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
