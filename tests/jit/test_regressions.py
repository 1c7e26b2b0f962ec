"""Short forms of random programs that have gone wrong. Each is judged as those are."""

import textwrap

import pytest

import congeal
from tests.jit.fuzz.grammar import HEADER
from tests.jit.fuzz.judge import judge

# The body of `main(x, y, z, w, count)`: vectors of three, one of any length, and a 0-d integer.
CASES = {
    "a write over a whole tensor leaves it no leaf": """
        x[:] = 1
        x[:] = 2
        return x
    """,
    "a method of a tensor whose rank varies": """
        v = x.sum() if x[0] > 0 else y
        return v.sum()
    """,
    "a write through a view of one tensor or another": """
        v = x if x[0] > 0 else y
        v[0] += 1
        return x, y
    """,
    "a view of an alternative that the run does not have": """
        v = w[3:] if len(w) > 3 else x[1:]
        v[0] += 1
        return x, w
    """,
    "a list of staged length that holds objects made earlier": """
        first, second, kept = Box(x * 2, 0), Box(y * 2, 1), []
        for box in (first, second):
            if box.v.sum() > 0:
                kept.append(box)
        for box in kept:
            box.k += 5
        return first.k, second.k, [box.v for box in kept]
    """,
    "such a list outlives the branch that made its objects": """
        kept = []
        if x[0] > 0:
            box = Box(y * 2, 1)
            if y[0] > 0:
                kept.append(box)
        return [box.v for box in kept]
    """,
    "a loop keeps the best object so far": """
        best = None
        for at in range(count):
            if best is None or y[at] > best.v.sum():
                best = Box(x * y[at], at)
        return None if best is None else (best.v, best.k)
    """,
    "a list of staged length gets another kind of element": """
        items = [at for at in range(count)]
        for at in range(int(x[0])):
            items.append(y * at)
        return items
    """,
    "with on one object or another": """
        first, second = Box(x, 0), Box(y, 0)
        with first if x[0] > 0 else second as v:
            return v * first.k
    """,
    "with hides a failed index": """
        with Box(x, 5):
            y = y * w[2]
        return y
    """,
    "finally overrides a failed index": """
        for _ in range(2):
            try:
                y = y * w[2]
            finally:
                continue
        return y
    """,
    "a failed broadcast is caught": """
        try:
            return x + w
        except ValueError:
            return y
    """,
    "a failed gather is caught": """
        try:
            return w[[0, 2]]
        except IndexError:
            return y
    """,
    "the default of next is one thing or another": """
        default = None if x[0] > 0 else z
        return next((v for v in (x, y) if v.sum() > 2), default)
    """,
    "a loop over what a call that may raise has given": """
        def checked(v):
            if v[0] > 3:
                raise ValueError("given")
            return v

        for row in xp.stack([x, y, z] * 4) + checked(x):
            if row.sum() > 12:
                raise KeyError("given")
            y = y + row
        return y
    """,
    "a generator's callee returns its argument or a new tensor": """
        def pick(v):
            if v[0] > 0:
                return v
            return v * 2

        def picks(v):
            yield pick(v)

        for v in picks(x):
            v[0] = 1
            y = y + v
        return y
    """,
    "a write to a variable that a loop has set from None": """
        v = None
        for at in range(count):
            if x[at] > 0:
                v = x if v is None else v + 1
            elif v is not None:
                v[0] = 7
        return v
    """,
    "recursion that writes to one tensor or another": """
        def descend(v, fuel):
            if fuel <= 0:
                return v * 1
            u = v * 1 if v[0] > 0 else y
            u[1] += 1
            return descend(v + 1, fuel - 1)

        return descend(x, int(count))
    """,
    "finally writes to the base of a view that is being returned": """
        def viewed(v):
            try:
                if v.sum():
                    return v[:]
            finally:
                v[0] += 1

        v = viewed(x * 1)
        return y if v is None else v
    """,
    "a branch drops a generator that has assigned to its parameter": """
        def lowered(v):
            v = v - 1
            yield v

        if z[1] > 0:
            x = next((v for v in lowered(sum(x, y)) if len(v)), y)
        return x
    """,
    "a result is an argument, or a view whose base another run does not have": """
        if x[0] > 0:
            x, z = y, xp.concat([w[w > 0], x])[:3]
        return x, z
    """,
    "a conditional expression reads a variable that no path has set": """
        for _ in ():
            v = x
        return z if x[0] > 0 else v
    """,
    "a later operand writes to what an earlier one may be": """
        def bump(v):
            v[0] += 1
            return v if v[1] > 0 else v * 2

        first, second = x * 1, y * 1
        return (first if x[0] > 0 else x * 3) + bump(first), xp.stack([
            bump(second),
            bump(second),
        ])
    """,
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_numpy(name, tmp_path):
    body = textwrap.indent(textwrap.dedent(CASES[name]), "    ")
    source = f"{HEADER}\n\ndef main(x, y, z, w, count):{body}"
    for seed in (2, 3):  # with gradients, and without
        verdict = judge(seed, source, tmp_path, "reference")
        assert verdict.status == "passed", "\n".join(verdict)


def _double_then_add(x, y):
    x[:] = x * 2
    return x + y


def test_a_loaded_program_refuses_to_write_to_shared_inputs(tmp_path):
    congeal.jit.save(_double_then_add, tmp_path / "f", [congeal.jit.InputSpec([2])] * 2)
    loaded, x = congeal.jit.load(tmp_path / "f"), congeal.to_tensor([1.0, 2.0])
    for y in (x, x[::-1]):
        with pytest.raises(ValueError, match="shares memory"):
            loaded(x, y)
    assert loaded(x, x.clone()).tolist() == [3.0, 6.0]


def _overwrite(x, y):
    x[:] = y


def test_a_view_that_is_an_argument_is_written_from():
    x, y = congeal.zeros([2]), congeal.to_tensor([1.0, 2.0])
    congeal.jit.to_static(_overwrite, backend="reference")(x, y[::-1])
    assert x.tolist() == [2.0, 1.0]


def _copied(table):
    return dict(table)["x"] * 2


def test_copying_a_dict_does_not_tie_the_program_to_that_dict():
    compiled = congeal.jit.to_static(_copied, backend="reference")
    assert [compiled({"x": congeal.to_tensor(x)}).item() for x in (1.0, 2.0)] == [2.0, 4.0]
    assert len(compiled.program_cache) == 1
