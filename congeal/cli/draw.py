"""Draw a saved program as an offline HTML page, as SVG or as DOT."""

from __future__ import annotations

import argparse
from pathlib import Path

from congeal import inspection
from congeal.cli.model import add_model_options, load_method
from congeal.io.files import replacing


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the options."""
    add_model_options(parser)
    parser.add_argument(
        "--output", "-o", metavar="OUT", required=True, help="a .html, .svg or .dot file to write"
    )


def run(options: argparse.Namespace) -> None:
    """Write the picture."""
    path = Path(options.output)
    if (format := path.suffix[1:].lower()) not in inspection.FORMATS:
        raise ValueError(f"the picture's name must end in .html, .svg or .dot, unlike {path}")
    text = inspection.draw(load_method(options).method.program, format)
    with replacing(path) as temporary:
        Path(temporary).write_text(text, encoding="utf-8")
