"""What a call does besides returning."""

import collections
import contextlib
import functools
import io
import logging
import random
import sys
import time
import warnings

import numpy as np

import congeal as cg
from tests.jit.observing import tensor

INPUTS = [[1, 2], [-3, 1], [4, 5], [-1, -1], [2, 2], [3, 0], [-5, 1]]
CALLS = 0
nn = cg.nn


class _Box:
    def __init__(self, **values):
        vars(self).update(values)


def _calls(compiled, look):
    for values in INPUTS:
        try:
            result = compiled(tensor(*values))
        except (ValueError, IndexError) as error:
            result = error
        yield result, look()


def global_and_cell_count_some_calls(jit):
    global CALLS
    CALLS, others = 0, 0

    def f(x):
        global CALLS
        nonlocal others
        if x.sum() > 0:
            CALLS += 1
        else:
            others += 2
        return x * CALLS

    yield from _calls(jit(f), lambda: (CALLS, others))


def class_attribute_counts_instances(jit):
    class Node:
        made = 0

        def __init__(self):
            Node.made += 1

    yield from _calls(jit(lambda x: x * Node().made), lambda: Node.made)


def history_is_appended_on_one_path(jit):
    history = {"loss": []}

    def f(x):
        if x.sum() > 0:
            history["loss"].append(x.sum().item())
        return x

    yield from _calls(jit(f), lambda: history)


def history_is_appended_in_a_loop_and_read(jit):
    history = []

    def f(x):
        for value in x:
            if value > 0:
                history.append(value)
        return len(history)

    yield from _calls(jit(f), lambda: history)


def containers_of_every_kind(jit):
    seen, recent, counts = set(), collections.deque(maxlen=2), collections.Counter()
    table, data = collections.defaultdict(list), bytearray()

    def f(x):
        seen.add("called")
        recent.append(x * 2)
        counts["calls"] += 1
        table["sums"].append(x.sum())
        data.extend(b"a")
        return sum(recent)

    yield from _calls(jit(f), lambda: (seen, recent, counts, table, data))


def ordered_dict_is_reordered(jit):
    table = collections.OrderedDict(a=1, b=2, c=3)

    def f(x):
        table.move_to_end(next(iter(table)))
        return x * next(iter(table.values()))

    yield from _calls(jit(f), lambda: table)


def container_is_changed_by_a_library_function(jit):
    import bisect
    import heapq
    import operator

    heap, ordered, table = [], [], {"k": 0}

    def f(x):
        heapq.heappush(heap, -len(heap))
        bisect.insort(ordered, len(ordered) % 2)
        operator.setitem(table, "k", table["k"] + 1)
        return x

    yield from _calls(jit(f), lambda: (heap, ordered, table))


def attributes_through_every_door(jit):
    box = _Box(a=0, b=0, c=0, d=0)

    def f(x):
        setattr(box, "a", box.a + 1)
        box.__dict__["b"] += 1
        vars(box).update(c=box.c + 1)
        object.__setattr__(box, "d", box.d + 1)
        return x

    yield from _calls(jit(f), lambda: vars(box))


def mutable_default_argument(jit):
    def remember(x, seen=[]):
        seen.append(x)
        return sum(seen)

    yield from _calls(jit(lambda x: remember(x)), lambda: None)


def mutable_default_of_the_function_itself(jit):
    def remember(x, seen=[]):
        seen.append(x)
        return sum(seen)

    yield from _calls(jit(remember), lambda: None)


def cache_is_filled_on_first_use(jit):
    box, table = _Box(mask=None), {}

    def f(x):
        if box.mask is None:
            box.mask = cg.arange(2) * x
        if len(x) not in table:
            table[len(x)] = x + 1
        return box.mask + table[len(x)]

    yield from _calls(jit(f), lambda: (box.mask, table))


def cached_property_is_kept(jit):
    class Model:
        @functools.cached_property
        def mask(self):
            print("computed")
            return cg.ones([2])

    model = Model()
    with contextlib.redirect_stdout(io.StringIO()) as out:
        yield from _calls(jit(lambda x: x * model.mask), out.getvalue)


def cached_function_has_its_effect_once(jit):
    @functools.cache
    def warn_once(message):
        print(message)

    @functools.cache
    def positions(count):
        return cg.arange(count)

    def f(x):
        warn_once("careful")
        return x * positions(2)

    with contextlib.redirect_stdout(io.StringIO()) as out:
        yield from _calls(jit(f), out.getvalue)


def operator_changes_an_object(jit):
    class Meter:
        total = 0

        def __lshift__(self, x):
            self.total = self.total + x
            return self

    meter = Meter()
    yield from _calls(jit(lambda x: (meter << x).total), lambda: meter.total)


def writes_before_an_exception_stay(jit):
    box, total = _Box(calls=0), cg.zeros([2])

    def f(x):
        box.calls += 1
        total.add_(x)
        if x.sum() < 0:
            raise ValueError("negative")
        total.add_(x)
        return x

    yield from _calls(jit(f), lambda: (box.calls, total))


def finally_runs_after_a_failed_check(jit):
    def f(x):
        try:
            return x[x[0].astype("int64")]
        finally:
            print("left")

    with contextlib.redirect_stdout(io.StringIO()) as out:
        yield from _calls(jit(f), out.getvalue)


def arguments_that_overlap(jit):
    def f(a, b):
        a[0] = a[0] + 10
        return b * 1

    compiled = jit(f)
    for pick in (
        lambda t: (t, t * 1),
        lambda t: (t, t),
        lambda t: (t[1:], t),
        lambda t: (t, t[:2]),
    ):
        base = tensor(1, 2, 3)
        yield compiled(*pick(base)), base


def result_is_a_view_of_the_argument(jit):
    compiled = jit(lambda x: (x, x[1:], x.reshape([-1, 1])))
    for _ in range(2):
        x = tensor(1, 2)
        same, tail, column = compiled(x)
        tail[0] = 7.0
        yield same is x, x, column


def results_share_what_they_share_eagerly(jit):
    def f(x):
        y, items = x * 2, [1]
        return y, y, y[:1], items, items

    compiled = jit(f)
    for _ in range(2):
        a, b, head, first, second = compiled(tensor(1, 2))
        a[0] = 9.0
        first.append(2)
        yield b, head, second


def result_is_one_argument_or_the_other(jit):
    compiled = jit(lambda a, b: a if a.sum() > 0 else b * 2)
    for values in INPUTS[:2]:
        yield compiled(tensor(*values), tensor(1, 1))


def constant_results_are_fresh(jit):
    compiled = jit(lambda x: ([], {"k": {1}}, np.zeros(2), bytearray(1), collections.Counter()))
    for _ in range(3):
        items, table, array, data, counts = compiled(tensor(1))
        items.append(1)
        table["k"].add(len(table["k"]) + 1)
        array += 1
        data[0] += 1
        counts["k"] += 1
        yield items, table, array, data, counts


def closure_is_returned(jit):
    def f(x):
        y = x * 2
        return lambda v: v + y if v.sum() > 0 else v

    compiled = jit(f)
    for values in INPUTS[:2]:
        yield compiled(tensor(*values))(tensor(1, 1))


def buffer_is_rebound_or_written(jit):
    class Average(nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", cg.zeros([2]))
            self.register_buffer("peak", cg.zeros([2]))

        def forward(self, x):
            self.mean = 0.5 * self.mean + x
            if x.sum() > 0:
                self.peak[:] = cg.maximum(self.peak, x)
            return x - self.mean

    net = Average()
    yield from _calls(jit(net), lambda: dict(net.state_dict()))


def cache_on_a_layer_grows(jit):
    class Decoder(nn.Layer):
        cache = None

        def forward(self, x):
            self.cache = x if self.cache is None else cg.concat([self.cache, x])
            return self.cache.sum()

    net = Decoder()
    yield from _calls(jit(net), lambda: net.cache)


def hook_records_outputs(jit):
    layer, seen = nn.Tanh(), []
    layer.register_forward_post_hook(lambda _, inputs, output: seen.append(output))
    yield from _calls(jit(lambda x: layer(x) if x.sum() > 0 else x), lambda: seen)


def mode_is_switched_inside(jit):
    drop = nn.Dropout(1.0)

    def f(x):
        drop.eval()
        y = drop(x)
        drop.train()
        return y, drop(x)

    yield from _calls(jit(f), lambda: drop.training)


def seed_is_set_inside(jit):
    def f(x):
        cg.seed(3)
        return x + cg.rand([2])

    yield from _calls(jit(f), lambda: cg.rand([1]))


def host_random_numbers(jit):
    random.seed(0)
    np.random.seed(0)
    own, generator = random.Random(1), np.random.default_rng(1)

    def f(x):
        if random.random() < 0.5:
            x = x * random.uniform(1, 2)
        return x + own.randint(0, 9) + np.random.randint(5) + generator.normal()

    yield from _calls(jit(f), lambda: None)


def host_random_choices(jit):
    random.seed(0)

    def f(x):
        act = random.choice([cg.tanh, cg.abs])
        return act(x) * random.choice([1, 2, 3])

    yield from _calls(jit(f), lambda: None)


def clock_moves(jit):
    compiled = jit(lambda x: (x, time.perf_counter(), time.time_ns()))
    for _ in range(3):
        before = time.perf_counter()
        yield before <= compiled(tensor(1))[1] <= time.perf_counter()


def log_records(jit):
    stream, logger = io.StringIO(), logging.Logger("steps")
    logger.addHandler(logging.StreamHandler(stream))

    def f(x):
        if x.sum() > 0:
            logger.info("sum %.1f of %d", x.sum().item(), len(x))
        if logger.isEnabledFor(logging.DEBUG):
            logger.debug(f"first {x[0].item()}")
        return x

    compiled = jit(f)
    yield from _calls(compiled, stream.getvalue)
    logger.disabled = True
    yield from _calls(compiled, stream.getvalue)


def file_writes(jit):
    stream = io.StringIO()

    def f(x):
        for value in x:
            if value > 0:
                stream.write(f"{value.item():.0f},")
        print("end", file=stream)
        sys.stdout.write("out")
        print("error", file=sys.stderr)
        return x

    compiled = jit(f)
    for _ in range(2):
        with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
            yield from _calls(compiled, lambda: (stream.getvalue(), out.getvalue()))


def write_is_the_result_of_a_lambda(jit):
    stream = io.StringIO()
    yield from _calls(jit(lambda x: stream.write("a")), stream.getvalue)


def warning_on_one_path(jit):
    def f(x):
        if x.sum() < 0:
            warnings.warn("negative", stacklevel=1)
        return x

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield from _calls(jit(f), lambda: [str(w.message) for w in caught])


def queue_is_filled(jit):
    import queue

    results = queue.SimpleQueue()

    def f(x):
        results.put(x * 2)
        return x

    yield from _calls(jit(f), lambda: results.get_nowait())


def array_argument_is_written(jit):
    def f(a):
        a[0] = a[0] + 1

    compiled, array = jit(f), np.zeros(2, "float32")
    for _ in range(2):
        compiled(array)
        yield array.copy()


def gradient_hook_records(jit):
    seen = []

    def f(x):
        y = x * 2
        y.register_hook(lambda grad: grad * 3)
        seen.append(1)
        return y

    compiled = jit(f)
    for _ in range(2):
        x = cg.to_tensor([1.0], stop_gradient=False)
        compiled(x).sum().backward()
        yield x.grad, seen


def cell_of_a_recurrent_layer_branches(jit):
    class Cell(nn.RNNCellBase):
        state_shape = (1,)

        def forward(self, x, state):
            if x.sum() > 0:
                return x + state, state + 1
            for _ in range(2):
                if state.sum() > 5:
                    raise ValueError("large")
            return x, state

    net = nn.RNN(Cell())
    yield from _calls(jit(lambda x: net(x.reshape([1, 2, 1]))), lambda: None)


def cell_of_a_recurrent_layer_counts(jit):
    class Cell(nn.RNNCellBase):
        state_shape = (1,)
        steps = 0

        def forward(self, x, state):
            self.steps += 1
            return x * self.steps, state + x

    net = nn.RNN(Cell())
    yield from _calls(jit(lambda x: net(x.reshape([1, 2, 1]))), lambda: net.cell.steps)


def backward_of_a_py_layer_branches(jit):
    class Clip(cg.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            ctx.is_big = x.sum() > 0
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            if ctx.is_big:
                return grad * 5
            return grad * ctx.saved_tensor()[0]

    compiled = jit(lambda x: Clip.apply(x))
    for values in INPUTS[:2]:
        x = cg.to_tensor(values, "float32", stop_gradient=False)
        compiled(x).sum().backward()
        yield x.grad


def fused_parameters_train(jit):
    cg.seed(0)
    net = nn.Linear(2, 2)
    fused = cg.nn.utils.flatten_dense_tensors(net.parameters())
    optimizer = cg.optimizer.SGD(0.1, parameters=[fused])
    forward = jit(lambda x: (net(x) ** 2).sum())

    def step(x):
        loss = (net(x) ** 2).sum()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    def outer_step(x):
        forward(x).backward()
        optimizer.step()
        return fused.grad * 1

    yield from _calls(outer_step, lambda: (net.weight, net.bias.grad))
    yield from _calls(jit(step), lambda: (net.weight, fused, fused.grad, net.bias.grad))


def cached_functions_on_a_path_not_taken(jit):
    seen = []

    @functools.cache
    def inverse(number):
        return 1 / number

    @functools.lru_cache(4, typed=True)
    def noted(number, gain=1):
        seen.append(number)
        return number * gain

    noted(2, gain=3)
    compiled = jit(lambda x: x * inverse(0) if x.sum() < 0 else x * inverse(2) * noted(2, gain=3))
    yield compiled(tensor(1, 2)), seen
    try:
        compiled(tensor(-1, -2))
    except ZeroDivisionError as error:
        yield error


def result_is_the_argument_that_a_tensor_picks(jit):
    larger = jit(lambda *items: max(items, key=lambda x: x.sum()))
    either = jit(lambda x, a, b: a if x.sum() > 0 else b)
    for sign in (1, -1):
        x, y, first, second = tensor(sign, 2 * sign), tensor(0, 1), [1], [2]
        larger(x, y)[0] = 9
        yield x, y, larger(x, y) is x, either(tensor(sign), first, second) is first


def writes_before_a_failed_check_are_made(jit):
    norm, log = nn.BatchNorm1D(2), []

    def step(x, at):
        x[0] += 1
        log.append("before")
        y = norm(x)[at]
        log.append(1 // int(at))
        return y

    compiled = jit(step)
    for at in (1, 7, 0, 1):
        x = tensor([1, 2], [3, 5])
        try:
            yield compiled(x, cg.to_tensor(at))
        except (IndexError, ZeroDivisionError) as error:
            yield type(error)
        yield x, log, norm._mean


def exit_stack_unwinds_after_a_failed_check(jit):
    def look_up(x, at):
        with contextlib.ExitStack() as stack:
            stack.callback(print, "closed")
            return x[at]

    compiled = jit(look_up)
    for at in (1, 7):
        with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(IndexError):
            compiled(tensor(1, 2), cg.to_tensor(at))
        yield printed.getvalue()
