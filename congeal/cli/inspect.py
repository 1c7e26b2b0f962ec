"""Show the inputs, outputs, weights, kernels and memory of a saved file."""

from __future__ import annotations

import argparse
import dataclasses
import json
from collections import Counter
from typing import Any

from congeal import jit
from congeal.cli.model import add_model_options, methods_of
from congeal.inspection.compiled import CompiledReport
from congeal.inspection.text import byte_count, counted, printable, table
from congeal.jit.loaded_method import LoadedMethod
from congeal.runtime.ir import Value
from congeal.runtime.printer import Printer


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the options."""
    add_model_options(parser, default="all")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print all the facts as JSON")
    form.add_argument("--program", action="store_true", help="print the ops, one to a line")


def run(options: argparse.Namespace) -> None:
    """Print the report."""
    layer = jit.load(options.file)
    methods = methods_of(layer, options.method)
    if options.program:
        lines = (line for method in methods for line in str(method.method.program).split("\n"))
        print("\n".join(map(printable, lines)))
        return
    weights: list[dict[str, Any]] = [
        {"name": name, "dtype": x.dtype.name, "shape": list(x.shape), "bytes": x._data.nbytes}
        for stored, name in layer._keys.items()
        for x in [layer._weight(stored)]
    ]
    facts = {method.__name__: _facts(method) for method in methods}
    if options.json:
        report = {"file": options.file, "weights": weights, "methods": facts}
        print(json.dumps(report, indent=2, default=_plain))
        return
    size = byte_count(sum(weight["bytes"] for weight in weights))
    print(f"{printable(options.file)}: {counted(len(weights), 'weight')}, {size}")
    for name, method in facts.items():
        ops = ", ".join(f"{op} {count}" for op, count in method["ops"].items())
        rows = [
            (role, x["name"], _type(x)) for role in ("input", "output") for x in method[f"{role}s"]
        ]
        print(f"\nMethod {printable(name)}\n{table(['', 'name', 'type'], rows)}\n")
        print(f"Ops: {method['ops'].total()} ({ops})\n{method['compiled']}")
    if weights:
        rows = [(x["name"], _type(x), byte_count(x["bytes"])) for x in weights]
        print(f"\n{table(['weight', 'type', 'size>'], rows)}")


def _facts(method: LoadedMethod) -> dict[str, Any]:
    program, printer = method.method.program, Printer()

    def described(name: str, value: Value) -> dict[str, Any]:
        shape = [size if type(size) is int else printer.attribute(size) for size in value.shape]
        return {"name": name, "dtype": value.dtype.name, "shape": shape}

    results = program.outputs[: len(program.outputs) - len(program.updates)]
    ops = Counter(op.primitive.name for op in program.body.walk())
    return {
        "inputs": [
            described(x.name, program.inputs[at]) for at, (x, _) in method._arguments.items()
        ],
        "outputs": [described(f"output_{at}", value) for at, value in enumerate(results)],
        "ops": Counter(dict(ops.most_common())),
        "compiled": CompiledReport.of(program),
    }


def _type(described: dict[str, Any]) -> str:
    return f"{described['dtype']}[{', '.join(map(str, described['shape']))}]"


def _plain(report: Any) -> dict[str, Any]:
    fields = {field.name: getattr(report, field.name) for field in dataclasses.fields(report)}
    return fields | ({"lines": list(map(str, report.lines))} if "lines" in fields else {})
