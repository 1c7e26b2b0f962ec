"""Reports and pictures of programs. Importing this gives `Program` its view in a notebook."""

from __future__ import annotations

from congeal.runtime.ir import Program

FORMATS = "html", "svg", "dot"


def draw(program: Program, format: str) -> str:
    """The picture of `program` as text in one of `FORMATS`."""
    from congeal.inspection import diagram, dot, page

    writers = {"html": page.as_html, "svg": dot.as_svg, "dot": dot.as_dot}
    return writers[format](diagram.Diagram(program))


def notebook_view(program: Program) -> str:
    """The page in a frame that cannot reach the notebook."""
    import html

    return (
        '<iframe sandbox="allow-scripts" style="width: 100%; height: 640px; border: 0" '
        f'srcdoc="{html.escape(draw(program, "html"))}"></iframe>'
    )


Program._repr_html_ = notebook_view  # type: ignore[attr-defined]
