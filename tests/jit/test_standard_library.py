"""On plain values, converted code does what the original does. Shown on six real modules."""

import importlib.util
import inspect
import math
import random
import re
import sys
from pathlib import Path
from types import FunctionType

import pytest

from congeal.jit.convert import convert
from congeal.jit.staging import rt
from tests.jit.observing import static

NUMBERS = random.Random(0).choices(range(-20, 20), k=15)
TEXT = "The quick-witted brown fox -- jumps\tover the lazy dog.  Supercalifragilistic!\n\n  End."
OLD = ["one\n", "two words\n", "three\n", "four\n", "\tfive\n"]
NEW = ["ore\n", "two word\n", "tree\n", "four\n", "six\n", "\tfive\n"]


def use_heapq(m):
    heap, drained = list(NUMBERS), []
    m.heapify(heap)
    m.heappush(heap, 3)
    yield list(heap), m.heappushpop(heap, 0), m.heapreplace(heap, 9)
    while heap:
        drained.append(m.heappop(heap))
    yield drained, list(m.merge([1, 4, 9], [2, 3], [], [0, 10]))
    yield list(m.merge(["ccc", "a"], ["bb"], key=len, reverse=True))
    yield [(m.nsmallest(n, NUMBERS), m.nlargest(n, iter(NUMBERS), key=abs)) for n in (0, 1, 4, 99)]
    yield m.heappop([])


def use_bisect(m):
    items = []
    for number in NUMBERS:
        (m.insort_left if number % 2 else m.insort_right)(items, number)
    yield items, [(m.bisect_left(items, k), m.bisect(items, k, 2, 9)) for k in range(-21, 21, 5)]
    yield m.bisect_left(items, 4, key=lambda k: k // 2)
    yield m.bisect(items, 0, -1)


def use_textwrap(m):
    yield m.wrap(TEXT, 12), m.wrap(TEXT, 9, break_on_hyphens=False, break_long_words=False)
    yield m.fill(TEXT, 20, initial_indent="* ", fix_sentence_endings=True, max_lines=3)
    yield m.shorten(TEXT, 30), m.dedent("    a\n      b\n\n    c"), m.indent(TEXT, "> ")
    yield m.wrap(TEXT, 0)


def use_fractions(m):
    a, b = m.Fraction(3, -4), m.Fraction(" 1.25e1 ")
    results = a + b, a - 1, 2 * a, a / b, b // a, b % a, divmod(b, a), a**-2, 2**b, -a, abs(a)
    yield list(map(str, results)), a + 0.5, a < b, a == -0.75, a >= 1, bool(a), hash(a), repr(b)
    yield round(b), str(round(a, 1)), math.floor(a), math.ceil(a), int(b), float(a)
    yield str(m.Fraction(math.pi).limit_denominator(1000)), b.as_integer_ratio()
    yield m.Fraction(1, 0)


def use_difflib(m):
    matcher = m.SequenceMatcher(lambda c: c == " ", "private Thread", "private volatile Thread")
    yield matcher.get_opcodes(), matcher.ratio(), matcher.quick_ratio(), matcher.real_quick_ratio()
    yield m.get_close_matches("appel", ["ape", "apple", "peach"])
    delta = list(m.ndiff(OLD, NEW))
    yield delta, list(m.restore(delta, 2))
    yield list(m.unified_diff(OLD, NEW, "a", "b", n=1)), list(m.context_diff(OLD, NEW))
    yield re.sub(r"(from|to)\d+_", "", m.HtmlDiff(wrapcolumn=6).make_table(OLD, NEW, context=True))
    yield list(m.restore(delta, 3))


def use_statistics(m):
    sizes, others = [abs(k) + 0.5 for k in NUMBERS], NUMBERS[::-1]
    yield m.mean(NUMBERS), m.fmean(sizes), m.geometric_mean(sizes), m.harmonic_mean(sizes)
    yield m.median(NUMBERS), m.median_low(sizes), m.median_high(sizes), m.median_grouped(NUMBERS)
    yield m.mode(NUMBERS), m.multimode("aabbc"), m.quantiles(sizes, n=5, method="inclusive")
    yield m.variance(sizes), m.pvariance(NUMBERS), m.stdev(NUMBERS), m.pstdev(sizes)
    yield m.covariance(sizes, others), m.correlation(sizes, others)
    yield tuple(m.linear_regression(sizes, others))
    normal = m.NormalDist.from_samples(sizes) * 2 + m.NormalDist(1, 3)
    yield repr(normal), normal.pdf(3), normal.cdf(3), [normal.inv_cdf(p) for p in (1e-9, 0.4, 0.99)]
    yield normal.overlap(m.NormalDist()), normal.zscore(1), normal == -normal
    yield m.mean([])


USES = [use_heapq, use_bisect, use_textwrap, use_fractions, use_difflib, use_statistics]


def outcomes(use, module):
    found = []
    try:
        for item in use(module):
            found.append(item)
    except (ValueError, IndexError, ZeroDivisionError) as error:
        return found, type(error).__name__, str(error)
    raise AssertionError("each use ends in an error")


@pytest.fixture(params=USES, ids=lambda use: use.__name__)
def use(request):
    return request.param


@pytest.fixture
def module(use, tmp_path, monkeypatch):
    """A copy of the module, as if it were the user's, and without its C parts."""
    name = use.__name__.removeprefix("use_")
    path = tmp_path / f"own_{name}.py"
    path.write_bytes(Path(importlib.util.find_spec(name).origin).read_bytes())
    spec = importlib.util.spec_from_file_location(path.stem, path)
    monkeypatch.setitem(sys.modules, spec.name, made := importlib.util.module_from_spec(spec))
    monkeypatch.setitem(sys.modules, f"_{name}", None)
    spec.loader.exec_module(made)
    return made


def convert_members(holder, module):
    """Replace each function of a module or class with its conversion, and count them."""

    def converted(member):
        if isinstance(member, (classmethod, staticmethod)):
            return type(member)(converted(member.__func__))
        if isinstance(member, property):
            return property(*map(converted, (member.fget, member.fset, member.fdel)))
        if isinstance(member, FunctionType) and member.__code__.co_filename == module.__file__:
            done.append(member)
            return convert(member, rt)
        return member

    done = []
    for name, member in list(vars(holder).items()):
        if inspect.isclass(member) and member.__module__ == module.__name__:
            done += convert_members(member, module)
        elif "__annotate" not in name and (new := converted(member)) is not member:  # no source
            setattr(holder, name, new)
    return done


def test_outside_a_trace(use, module):
    expected = outcomes(use, module)
    assert len(convert_members(module, module)) >= 4
    assert outcomes(use, module) == expected


def test_inside_a_trace(use, module):
    expected = outcomes(use, module)
    assert static(lambda: outcomes(use, module))() == expected
