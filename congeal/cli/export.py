"""Export a saved program to ONNX."""

from __future__ import annotations

import argparse

import congeal
from congeal.cli.model import add_model_options, load_method
from congeal.jit.translated import SUFFIX


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the options."""
    add_model_options(parser)
    parser.add_argument(
        "--output", "-o", metavar="OUT", help="the .onnx file to write (default: beside the model)"
    )


def run(options: argparse.Namespace) -> None:
    """Write the file."""
    congeal.onnx.export(load_method(options), options.output or options.file.removesuffix(SUFFIX))
