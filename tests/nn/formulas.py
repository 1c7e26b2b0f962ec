"""What the layers compute, written the slow and obvious way in NumPy and SciPy."""

import numpy as np
from scipy import signal, special


def conv(x, w, stride=1, margins=((0, 0), (0, 0)), dilation=1, groups=1):
    x = np.pad(x, [(0, 0), (0, 0), *margins])
    spread = np.zeros((*w.shape[:2], *((n - 1) * dilation + 1 for n in w.shape[2:])))
    spread[..., ::dilation, ::dilation] = w
    planes = []
    for number, kernel in enumerate(spread):
        channels = np.split(x, groups, axis=1)[number // (len(w) // groups)]
        planes.append(signal.correlate(channels, kernel[None], "valid", "direct"))
    return np.concatenate(planes, axis=1)[..., ::stride, ::stride]


def same_margins(lengths, spans, stride):
    totals = [
        max((-(-n // stride) - 1) * stride + k - n, 0) for n, k in zip(lengths, spans, strict=True)
    ]
    return [(total // 2, total - total // 2) for total in totals]


def conv_transpose(x, w, stride, margin, extra):
    height, width = w.shape[2:]
    rows, columns = ((n - 1) * stride + extra for n in x.shape[2:])
    y = np.zeros((len(x), w.shape[1], rows + height, columns + width))
    for i, j in np.ndindex(x.shape[2:]):
        patch = np.einsum("ni,iohw->nohw", x[:, :, i, j], w)
        y[:, :, i * stride : i * stride + height, j * stride : j * stride + width] += patch
    return y[:, :, margin:-margin, margin:-margin]


def over_ranges(function, x, rows, columns):
    cells = [[function(x[..., a:b, c:d], axis=(2, 3)) for c, d in columns] for a, b in rows]
    return np.transpose(cells, (2, 3, 0, 1))


def pool(function, x, kernel, stride, margin=0, rounding=np.floor):
    def ranges(length):
        count = int(rounding((length + 2 * margin - kernel) / stride)) + 1
        return [(max(i * stride - margin, 0), i * stride - margin + kernel) for i in range(count)]

    return over_ranges(function, x, *map(ranges, x.shape[2:]))


def adaptive_mean(x, *counts):
    def ranges(length, count):
        return [(i * length // count, -(-(i + 1) * length // count)) for i in range(count)]

    return over_ranges(np.mean, x, *map(ranges, x.shape[2:], counts))


def resize(x, counts, source):
    """Linear interpolation at the positions `source(cells, length, count)`."""
    for axis, count in enumerate(counts, 2):
        known = np.arange(x.shape[axis])
        wanted = source(np.arange(count), len(known), count)
        matrix = [np.interp(wanted, known, unit) for unit in np.eye(len(known))]
        x = np.moveaxis(np.moveaxis(x, axis, -1) @ matrix, -1, axis)
    return x


def centres(cells, length, count):
    return (cells + 0.5) * length / count - 0.5


def double_cubic(x):
    """Doubling a size needs Keys's kernel (a = -0.75) only at quarter positions."""
    taps = np.array([-9, 67, 225, -27]) / 256
    for axis in (2, 3):
        line = np.pad(np.moveaxis(x, axis, -1), [(0, 0)] * 3 + [(2, 2)], "edge")
        windows = np.lib.stride_tricks.sliding_window_view(line, 4, -1)
        pairs = np.stack([windows[..., :-1, :] @ taps, windows[..., 1:, :] @ taps[::-1]], -1)
        x = np.moveaxis(pairs.reshape(*pairs.shape[:3], -1), -1, axis)
    return x


def shrink_smoothly(x, *counts):
    for axis, count in enumerate(counts, 2):
        length = x.shape[axis]
        gaps = np.arange(length)[:, None] - centres(np.arange(count), length, count)
        weights = np.maximum(1 - abs(gaps) * count / length, 0)
        x = np.moveaxis(np.moveaxis(x, axis, -1) @ (weights / weights.sum(0)), -1, axis)
    return x


def standardise(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def surprise(logits, labels, axis=-1):
    logs = special.log_softmax(logits, axis)
    return -np.take_along_axis(logs, np.expand_dims(labels, axis), axis).squeeze(axis)


def attention(q, k, v, mask=0.0):
    scores = np.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(q.shape[-1]) + mask
    return np.einsum("bhqk,bkhd->bqhd", special.softmax(scores, -1), v)


def affine(layer, x):
    return x @ layer.weight.numpy() + layer.bias.numpy()


def multi_head(layer, query, source, mask=0.0):
    pairs = (layer.q_proj, query), (layer.k_proj, source), (layer.v_proj, source)
    heads = [affine(part, x).reshape(*x.shape[:2], layer.num_heads, -1) for part, x in pairs]
    return affine(layer.out_proj, attention(*heads, mask).reshape(query.shape))


def layer_norm(layer, x):
    return standardise(x, -1) * layer.weight.numpy() + layer.bias.numpy()


def block(layer, x, memory=None, mask=0.0):
    """One Transformer layer, with relu."""
    parts = [lambda x: multi_head(layer.self_attn, x, x, mask)]
    if memory is not None:
        parts.append(lambda x: multi_head(layer.cross_attn, x, memory))
    parts.append(lambda x: affine(layer.linear2, np.maximum(affine(layer.linear1, x), 0)))
    for number, part in enumerate(parts, 1):
        norm = getattr(layer, f"norm{number}")
        x = (
            x + part(layer_norm(norm, x))
            if layer.normalize_before
            else layer_norm(norm, x + part(x))
        )
    return x


def cell_step(cell, x, h, c):
    new = x @ cell.weight_ih.numpy().T + cell.bias_ih.numpy()
    old = h @ cell.weight_hh.numpy().T + cell.bias_hh.numpy()
    gates = len(new) // cell.hidden_size
    if gates == 1:
        return np.tanh(new + old), c
    if gates == 3:
        r, z, _ = np.split(special.expit(new + old), 3)
        return z * h + (1 - z) * np.tanh(np.split(new, 3)[2] + r * np.split(old, 3)[2]), c
    i, f, g, o = np.split(new + old, 4)
    c = special.expit(f) * c + special.expit(i) * np.tanh(g)
    h = special.expit(o) * np.tanh(c)
    return h @ cell.weight_ho.numpy() if cell.proj_size else h, c


def recur(cell, x, lengths=None, reverse=False):
    """The outputs, which are zero past each length, and the last hidden states."""
    outputs = np.zeros((*x.shape[:2], cell.weight_hh.shape[1]))
    last = np.zeros((len(x), outputs.shape[2]))
    for n, sequence in enumerate(x):
        h, c = last[n], np.zeros(cell.hidden_size)
        for t in range(len(sequence) if lengths is None else lengths[n])[:: -1 if reverse else 1]:
            h, c = cell_step(cell, sequence[t], h, c)
            outputs[n, t] = h
        last[n] = h
    return outputs, last


def both_ways(stack, x, lengths):
    states = []
    for level in stack:
        ahead, behind = recur(level.cell_fw, x, lengths), recur(level.cell_bw, x, lengths, True)
        x = np.concatenate([ahead[0], behind[0]], -1)
        states += [ahead[1], behind[1]]
    return x, np.stack(states)
