"""Control flow as it appears in models, losses and decoders."""

import collections
import math

import congeal as cg

F = cg.nn.functional
cg.seed(0)
_BLOCKS = cg.nn.LayerList([cg.nn.Linear(3, 3) for _ in range(3)])
_HEADS = cg.nn.LayerDict({"wide": cg.nn.Linear(3, 4), "narrow": cg.nn.Linear(3, 1)})
_CELL = cg.nn.GRUCell(3, 3)


def early_exit_from_a_stack(m):
    for depth, block in enumerate(_BLOCKS):
        m = cg.tanh(block(m))
        if m.abs().max() < 0.8:
            break
    return m, depth


def layer_chosen_for_each_row(m, ids):
    return cg.stack([_BLOCKS[i](row) for row, i in zip(m, ids)])


def prefix_of_a_stack(m, n):
    for block in _BLOCKS[: n + 1]:
        m = block(m)
    return m


def head_chosen_by_name(m):
    return _HEADS["wide" if m.sum() > 0 else "narrow"](m)


def cell_with_an_optional_state(m):
    state, outputs = None, []
    for row in m:
        output, state = _CELL(row[None], state)
        outputs.append(output)
    return cg.concat(outputs), state


def mask_is_made_only_for_long_inputs(m):
    mask = None
    if len(m) > 1:
        mask = cg.triu(cg.full([len(m), len(m)], -1e4), 1)
    scores = m @ m.T / math.sqrt(m.shape[-1])
    return F.softmax(scores if mask is None else scores + mask) @ m


def repeated_pairs_are_banned(ids):
    tokens, followers = ids.tolist(), collections.defaultdict(set)
    for first, second in zip(tokens, tokens[1:]):
        followers[first].add(second)
    logits = cg.zeros([3])
    for token in sorted(followers[tokens[-1]]):
        logits[token] = -math.inf
    return logits


def suffix_is_a_stop_sequence(ids):
    out = []
    for token in ids.tolist():
        out.append(token)
        if any(out[-len(stop) :] == stop for stop in ([1, 1], [2, 2, 1])):
            break
    return out


def finished_beams_leave_the_search(m):
    live, finished = [(0.0, [0])], []
    for row in F.log_softmax(m):
        grown = [(score + row[k].item(), path + [k]) for score, path in live for k in range(3)]
        grown.sort(key=lambda beam: -beam[0])
        finished += [beam for beam in grown[:2] if beam[1][-1] == 2]
        live = [beam for beam in grown[:2] if beam[1][-1] != 2]
        if not live:
            break
    return max(finished or live, key=lambda beam: beam[0] / len(beam[1]))


def losses_are_weighted_by_name(x):
    weights, terms = {"fit": 1.0, "peak": 0.1, "dip": 0.5}, {"fit": (x * x).mean()}
    for name, value in (("peak", x.max()), ("dip", -x.min())):
        if value > 2:
            terms[name] = value
    return sum(weights[name] * value for name, value in terms.items())


def schedule_with_a_warm_up(n):
    step = int(n)
    rate = min(step / 2, 1.0) if step < 3 else 0.5 * (1 + math.cos(math.pi * (step - 3) / 10))
    return rate, f"{rate:.3f}"


def ragged_rows_are_padded(x, ids):
    rows = [x[: i + 1] for i in ids]
    width = max(len(row) for row in rows)
    return cg.stack([F.pad(row, [0, width - len(row)]) for row in rows])


def batches_are_filled_up_to_a_budget(x):
    batches, batch, used = [], [], 0.0
    for value in x:
        if batch and used + abs(value) > 4:
            batches.append(cg.stack(batch))
            batch, used = [], 0.0
        batch.append(value)
        used += abs(value)
    return [*batches, cg.stack(batch)]


def groups_are_closed_and_kept(ids):
    groups, group = [], []
    for token in ids.tolist():
        group.append(token)
        if token == 0:
            groups.append(group)
            group = []
    return groups, group


def tensors_in_a_list_are_summed_in_place(x, ids):
    totals = [cg.zeros([]) for _ in range(3)]
    for value, i in zip(x, ids):
        totals[i] += value
    return totals


def bracket_matching(ids):
    stack, pairs = [], {}
    for at, token in enumerate(ids):
        if token == 2:
            stack.append(at)
        elif stack:
            pairs[stack.pop()] = at
    return pairs, stack


def linked_nodes_of_a_fixed_depth(x):
    tree = (x[0], ((x[-1], None, None), None)[0], (x.mean(), None, None))
    node, path = tree, []
    while node is not None:
        value, left, right = node
        path.append(value)
        node = left if value > 0 else right
    return cg.stack(path)
