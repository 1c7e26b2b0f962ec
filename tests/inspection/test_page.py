"""The page in a real browser, which `CONGEAL_TEST_BROWSER` may name."""

import itertools
import os
import shutil

import pytest
from IPython.core.formatters import DisplayFormatter
from playwright.sync_api import sync_playwright

import congeal as cg
from congeal.cli import main
from congeal.inspection import draw
from examples.gpt2 import GPT2, INPUT_SPEC
from tests.inspection.models import REPEATER_SPEC, Cell, Repeater, line_of

NAMES = os.environ.get("CONGEAL_TEST_BROWSER", "chromium"), "chromium-browser", "google-chrome"
BROWSER = next(filter(None, map(shutil.which, NAMES)), None)
QUIET = "gpu quic background-networking component-update sync"

pytestmark = pytest.mark.skipif(BROWSER is None, reason="there is no Chromium on the path")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        flags = [f"--disable-{feature}" for feature in QUIET.split()]
        yield playwright.chromium.launch(executable_path=BROWSER, args=flags)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a saved file's page, or some HTML. It must raise no error and ask for nothing else."""
    page = browser.new_page(viewport={"width": 1400, "height": 1000}, offline=True)
    path, errors, requests = tmp_path / "page.html", [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))

    def open_page(source):
        if isinstance(source, str):
            path.write_text(source, encoding="utf-8")
        else:
            assert main(["draw", str(source), "-o", str(path)]) == 0
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert (errors, requests) == ([], [path.as_uri()])


def node(page, text):
    return page.locator(".node", has=page.locator(f":scope > text:has-text('{text}')"))


def find(page, text):
    page.fill("#search", text)
    page.press("#search", "Enter")


def test_gpt2s_loop_is_in_sight_with_a_box_for_each_block(show, tmp_path):
    cg.jit.save(GPT2(vocabulary=50, context=16, width=24), tmp_path / "gpt2", INPUT_SPEC)
    page = show(tmp_path / "gpt2")
    blocks = page.locator(".loop > .layer").filter(has_text="Block").all()
    assert [block.locator(".note").text_content() for block in blocks] == [
        f"h.{number}" for number in range(6)
    ]
    areas = [block.bounding_box() for block in blocks]
    assert all(a["y"] + a["height"] < b["y"] for a, b in itertools.pairwise(areas))
    assert all(0 < area["y"] < 970 and 0 < area["x"] < 1000 for area in areas)
    assert areas[0]["height"] >= 26  # so the text is 9 pixels high or more


def test_boxes_open_and_fold(show, repeater_file):
    page = show(repeater_file)
    norm = node(page, "cells.0.norm")
    assert norm.locator(".node").count() == 0
    norm.locator("> .toggle").click()
    assert node(page, "sqrt").count() == 1
    norm.locator("> .toggle").click()
    assert norm.locator(".node").count() == 0
    norm.locator("> rect").dblclick()
    assert node(page, "sqrt").count() == 1
    page.click("#reset")
    assert node(page, "sqrt").count() == 0


def test_a_click_shows_shapes_the_kernel_and_the_line(show):
    program = cg.jit.to_static(Repeater(), input_spec=REPEATER_SPEC).forward.main_program
    page = show(draw(program, "html"))
    node(page, "tanh").first.locator("> rect").click()
    details = page.inner_text("#details")
    assert f"models.py:{line_of(Cell.forward, 'tanh')}, in forward" in details
    assert "squashed = cg.tanh(mixed)" in details and "float32[s" in details
    assert "matmul" in page.inner_text(".kernel")  # the product took it as its epilogue
    assert "kin" in node(page, "cells.0.mix").get_attribute("class")
    assert "kin" not in node(page, "cells.1.mix").get_attribute("class")


def test_search_opens_the_way_to_each_match(show, repeater_file):
    page = show(repeater_file)
    find(page, "sqrt")
    assert page.inner_text("#found") == "1 of 2"
    page.press("#search", "Enter")
    assert node(page, "cells.1.norm").locator(".chosen").is_visible()
    assert 300 < page.locator(".chosen").bounding_box()["y"] < 700
    find(page, "no such thing")
    assert page.inner_text("#found") == "0 found"


def test_pan_and_zoom(show, repeater_file):
    page = show(repeater_file)
    before = node(page, "cells.0.mix").bounding_box()
    page.mouse.move(20, 500)
    page.mouse.down()
    page.mouse.move(70, 530, steps=2)
    page.mouse.up()
    moved = node(page, "cells.0.mix").bounding_box()
    assert (moved["x"] - before["x"], moved["y"] - before["y"]) == pytest.approx((50, 30), abs=0.1)
    page.dispatch_event("#canvas", "wheel", {"deltaY": -300, "clientX": 500, "clientY": 500})
    assert node(page, "cells.0.mix").bounding_box()["width"] > 1.5 * before["width"]


def test_with_everything_open_no_two_nodes_overlap(show, repeater_file):
    page = show(repeater_file)
    page.evaluate("nodes.forEach(node => node.open = node.children.length > 0)")
    page.check("#minor")
    program = cg.jit.load(repeater_file).program()
    ops = [op for op in program.body.walk() if not op.regions and op.primitive.name != "constant"]
    areas = page.locator(".op").evaluate_all("all => all.map(x => x.getBoundingClientRect())")
    assert len(areas) == len(ops)
    for at, a in enumerate(areas):
        for b in areas[:at]:
            beside = a["right"] < b["left"] or b["right"] < a["left"]
            assert beside or a["bottom"] < b["top"] or b["bottom"] < a["top"]


LONG = cg.nn.Sequential(*(cg.nn.Tanh() for _ in range(100)))


class Doubled(cg.autograd.PyLayer):
    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def backward(context, grad):
        return grad * 3


def descend(x, n):
    return x if n <= 0 else cg.cos(descend(x, n - 1))


def announce(x, n):
    rows = []
    while len(rows) < n:
        print("row", len(rows))
        rows.append(x + len(rows))
    return cg.stack(rows)


@pytest.mark.parametrize(
    ("function", "label"),
    [
        (lambda x, n: x, "result"),
        (lambda x, n: None, "result"),
        (descend, "recur"),
        (announce, "print"),
        (lambda x, n: Doubled.apply(x), "custom_gradient"),
        (lambda x, n: LONG(x), "part 4 of 4"),
    ],
)
def test_unusual_programs_open_fully(show, function, label):
    x = cg.to_tensor([1.0, 2.0], stop_gradient=False)
    concrete = cg.jit.to_static(function).get_concrete_program(x, cg.to_tensor(3))
    page = show(draw(concrete.main_program, "html"))
    page.evaluate("nodes.forEach(node => node.open = node.children.length > 0)")
    page.check("#minor")
    assert label in page.locator(".label").all_text_contents()
    assert "NaN" not in page.inner_html("#scene")


def test_a_static_program_shows_its_picture(show):
    program = cg.static.Program()
    cg.enable_static()
    try:
        with cg.static.program_guard(program, cg.static.Program()):
            Cell()(cg.static.data("rows", [None, 8]))
    finally:
        cg.disable_static()
    frame = show(DisplayFormatter().format(program)[0]["text/html"]).frame_locator("iframe")
    assert frame.locator(".input .label").all_text_contents() == ["rows"]
    assert "LayerNorm" in frame.locator(".layer .label").all_text_contents()


def test_names_stay_text(show, hostile_file):
    page = show(hostile_file)
    find(page, "onerror")
    assert '</script><img src=x onerror="window.hit=1">' in page.inner_text("#details h2")
    assert page.locator("img").count() == 0 and page.evaluate("window.hit") is None


def test_a_notebook_shows_the_picture(show):
    concrete = cg.jit.to_static(Repeater(), input_spec=REPEATER_SPEC).forward.concrete_program
    own, main_program = (DisplayFormatter().format(x)[0] for x in (concrete, concrete.main_program))
    assert own["text/html"] == main_program["text/html"]
    frame = show(own["text/html"]).frame_locator("iframe")
    assert frame.locator(".loop .layer").count() >= 2
