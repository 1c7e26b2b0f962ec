"""Programs for tests: traced from a function, or made at random from a seed."""

import contextlib
import io
import random

import numpy as np

from congeal.runtime import control, dtypes, prims
from congeal.runtime.creation import scalar, to_tensor
from congeal.runtime.interpreter import interpret
from congeal.runtime.ir import Block, TensorType
from congeal.runtime.messages import Field, Template
from congeal.runtime.numbers import as_size, number_from, require
from congeal.runtime.sizes import fresh_size
from congeal.runtime.state import active_tracer
from congeal.runtime.tensor import Tensor, wrap
from congeal.runtime.tracer import Tracer
from congeal.runtime.verifier import verify


def trace(function, *types):
    """Each type is text such as "float32[n, 3]", where a word is a dynamic size."""
    symbols = {}

    def parse(text):
        dtype, sizes = text.rstrip("]").split("[")
        words = [word.strip() for word in sizes.split(",") if word]
        shape = [int(w) if w.isdigit() else symbols.setdefault(w, fresh_size(w)) for w in words]
        return TensorType(dtypes.as_dtype(dtype), tuple(shape))

    with Tracer() as tracer:
        results = function(*(tracer.input(parse(text)) for text in types))
        program = tracer.finish([results] if isinstance(results, Tensor) else results)
    verify(program)
    return program


def type_of(array):
    return f"{array.dtype.name}{list(array.shape)}"


def names(program):
    """The primitives of a program, constants aside."""
    return [op.primitive.name for op in program.body.walk() if op.primitive is not prims.constant]


def say(*values):
    tracer = active_tracer()
    text = Template((*(Field(i) for i in range(len(values))), ";"))
    tracer.emit(prims.print_text, *map(tracer.value_of, values), text=text, flush=False)


def recursive(body, results, *args):
    """A `call` of `body(recur, *args)`; `results` holds each result's dtype and shape."""
    tracer, function = active_tracer(), prims.Function(Block(), results)

    def invoke(primitive, args, **regions):
        values = map(tracer.value_of, args)
        return list(map(wrap, tracer.emit(primitive, *values, function=function, **regions)))

    with tracer.inside(function.body) as block:
        params = [wrap(block.add_param(tracer.value_of(x).type)) for x in args]
        outputs = body(lambda *args: invoke(prims.recur, args), *params)
        block.results = [tracer.value_of(x) for x in outputs]
    return invoke(prims.call, args, regions=[block])


def observe(program, arrays):
    """All that a run shows: what it printed, and its results or the class of its error."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            outcome = [(x.dtype, x.shape, repr(x.tolist())) for x in interpret(program, *arrays)]
        except (ValueError, IndexError, ArithmeticError) as error:
            outcome = type(error)
    return printed.getvalue(), outcome


RANDOM_INPUTS = ("float32[n, 4]", "float32[m, 4]", "float32[4, 4]", "int64[]", "bool[]", "bool[]")
_FLOATS = [0.0, -0.0, 1.0, -1.0, 2.0, 0.5, 3.0, np.inf, np.nan]


def random_arrays(seed):
    rng = np.random.default_rng(seed)
    n = rng.choice([0, 1, 2, 4, 4, 4])
    shapes = [(n, 4), (rng.choice([n, n, n, 1, 3]), 4), (4, 4)]
    matrices = [rng.choice(_FLOATS + list(range(3, 20)), s).astype(np.float32) for s in shapes]
    return [*matrices, np.array(rng.integers(-1, 4)), *map(np.array, rng.random(2) < 0.5)]


def random_program(seed):
    """A program over `RANDOM_INPUTS` that is full of dead code, repeats and chances to fail."""

    def function(a, b, c, count, p, q):
        scope = _Scope(random.Random(seed), [a, b, c], [count], [p, q], depth=0)
        scope.grow(14)
        return [scope.matrix(), scope.matrix(), scope.integer(), scope.flag()]

    return trace(function, *RANDOM_INPUTS)


class _Scope:
    """Matrices of four columns, int64 scalars and flags, and the steps that make more of them."""

    def __init__(self, rng, matrices, integers, flags, depth):
        self.rng, self.depth = rng, depth
        self.matrices, self.integers, self.flags = matrices, integers, flags

    def recent(self, pool):
        return self.rng.choice(pool[-3:] if self.rng.random() < 0.6 else pool)

    def matrix(self):
        return self.recent(self.matrices)

    def like(self, x):
        """Most often a matrix that is sure to fit `x`, so that many runs get to the end."""
        fitting = [y for y in self.matrices if y.sizes[0] in (1, x.sizes[0])]
        return self.recent(fitting if self.rng.random() < 0.9 else self.matrices)

    def flag(self):
        return self.recent(self.flags)

    def integer(self):
        is_constant = self.rng.random() < 0.3
        return to_tensor(self.rng.randrange(3)) if is_constant else self.recent(self.integers)

    def nested(self, matrices=(), integers=(), flags=()):
        pools = [*self.matrices, *matrices], [*self.integers, *integers], [*self.flags, *flags]
        scope = _Scope(self.rng, *pools, self.depth + 1)
        scope.grow(self.rng.choice([0, 1, 2, 5]))
        return scope

    def grow(self, count):
        steps = [self.arithmetic, self.layout, self.scalars, self.logic] * 3
        steps += [self.windows, self.sizes, self.effect]
        steps += [self.branch, self.branch, self.branch, self.loop, self.call] * (self.depth < 2)
        for _ in range(count):
            with contextlib.suppress(ValueError, IndexError):  # static sizes that do not fit
                for x in self.rng.choice(steps)():
                    pools = {"f": self.matrices, "i": self.integers, "b": self.flags}
                    pools[x.dtype.kind].append(x)

    def one_of(self, *makers):
        return [self.rng.choice(makers)()]

    def arithmetic(self):
        x, number = self.matrix(), scalar(self.rng.choice(_FLOATS), dtypes.float32)
        y = self.rng.choice([number, prims.broadcast(number, shape=x.sizes), self.like(x)])
        binary = self.rng.choice([prims.add, prims.subtract, prims.multiply, prims.divide])
        wider = self.rng.choice([dtypes.float64, dtypes.float16, dtypes.int32])
        return self.one_of(
            lambda: binary(x, y),
            lambda: binary(y, x),
            lambda: -x,
            lambda: prims.where(self.flag(), x, y),
            lambda: prims.cast(prims.cast(x, dtype=wider), dtype=x.dtype),
        )

    def layout(self):
        x, rows = self.matrix(), self.rng.choice([0, 1, 2, 4])
        like = self.like(x)
        start, stop = (self.rng.choice([None, None, 0, 1, 2, -1]) for _ in range(2))
        return self.one_of(
            lambda: x[start : stop : self.rng.choice([1, 1, 2, -1]), :: self.rng.choice([1, -1])],
            lambda: x[number_from(self.integer()) :],
            lambda: x[self.integer()][None],
            lambda: x[to_tensor([0, -1]) * self.integer()],
            lambda: prims.concat(x, self.matrix(), axis=0),
            lambda: prims.reshape(prims.transpose(x, perm=(1, 0)), shape=x.sizes),
            lambda: prims.reshape(prims.reshape(x, shape=(x.sizes[0], 2, 2)), shape=like.sizes),
            lambda: prims.transpose(prims.transpose(prims.detach(x), perm=(1, 0)), perm=(1, 0)),
            lambda: prims.broadcast(prims.reduce_max(x, axes=(0,)), shape=self.matrix().sizes),
            lambda: prims.fit(x, like.sizes, "fit"),
            lambda: x[x[:, 0] > 1],
            lambda: to_tensor(np.arange(rows * 4, dtype=np.float32).reshape(rows, 4)),
        )

    def windows(self):
        """The shape of the gradient of splitting. Adding 0 hides the sign of a zero."""
        x, total = self.matrix(), None
        for _ in range(self.rng.choice([2, 2, 3])):
            start, size = self.rng.choice([(0, 2), (2, 2), (0, 1), (1, 3), (0, 4)])
            part = x[:, 4 - start - size : 4 - start]
            blank = prims.zeros(x.sizes, x.dtype)
            spread = prims.update_slice(blank, part, starts=(0, start), steps=(1, 1))
            total = spread if total is None else total + spread
        return [total + 0.0]

    def scalars(self):
        i, j = self.integer(), self.integer()
        binary = self.rng.choice(
            [prims.add, prims.subtract, prims.multiply, prims.floor_divide, prims.remainder]
            + [prims.maximum, prims.minimum, prims.bit_xor, prims.bit_and]
        )
        return self.one_of(
            lambda: prims.minimum(binary(i, j), to_tensor(6)) if binary is prims.multiply else i,
            lambda: i if binary is prims.multiply else binary(i, j),
            lambda: prims.size_value(size=self.matrix().sizes[0]),
            lambda: prims.where(self.flag(), i, j),
            lambda: prims.cast(self.flag(), dtype=dtypes.int64),
        )

    def logic(self):
        p, q, known = self.flag(), self.flag(), to_tensor(self.rng.random() < 0.5)
        compare = self.rng.choice([prims.less, prims.less_equal, prims.equal, prims.not_equal])
        join = self.rng.choice([prims.bit_and, prims.bit_or, prims.bit_xor, prims.equal])
        return self.one_of(
            lambda: compare(self.integer(), self.integer()),
            lambda: compare(self.integer(), self.integer()),
            lambda: ~p,
            lambda: join(p, self.rng.choice([q, q, known])),
            lambda: prims.where(p, *self.rng.sample([q, known, self.flag()], 2)),
            lambda: prims.reduce_any(self.matrix() > 10, axes=(0, 1)),
        )

    def sizes(self):
        return [prims.broadcast(self.matrices[2][:1], shape=(as_size(self.integer()), 4))]

    def effect(self):
        if self.rng.random() < 0.8:
            say(self.integer())
        else:
            require(self.flag() | self.flag(), ArithmeticError, "neither")
        return []

    def branch(self):
        def arm():
            scope = self.nested()
            return [scope.matrix(), scope.integer(), scope.flag()][skipped:]

        skipped, flag = self.rng.randrange(2), self.flag()
        results = control.cond(flag, arm, arm)
        if self.rng.random() < 0.4:
            self.matrices += results[: 1 - skipped]
            self.integers.append(results[-2] + 1 if self.rng.random() < 0.5 else self.integer())
            results += control.cond(self.rng.choice([flag, ~flag]), arm, arm)
        return results

    def loop(self):
        def body(turn, x, y, i, p):
            self.rng.setstate(start)  # the body may be traced several times
            scope = self.nested([y, x], [turn, i], [p])
            return [
                turn + 1,
                scope.matrix(),
                self.rng.choice([y, scope.matrix()]),
                scope.integer(),
                p,
            ]

        limit = prims.minimum(self.integer(), to_tensor(3))
        initial = [to_tensor(0), self.matrix(), self.matrix(), self.integer(), self.flag()]
        start = self.rng.getstate()
        return control.while_loop(lambda turn, *_: turn < limit, body, initial)

    def call(self):
        def body(recur, depth, i):
            def deeper():
                x, j = recur(depth - 1, self.nested(integers=[i]).integer())
                scope = self.nested([x], [j])
                return [scope.matrix(), scope.integer()]

            return control.cond(
                depth > 0, deeper, lambda: [self.matrix(), self.rng.choice([i, depth])]
            )

        results = [(dtypes.float32, (None, 4)), (dtypes.int64, ())]
        return recursive(body, results, prims.minimum(self.integer(), to_tensor(2)), self.integer())
