"""cg and nms as Numba loops (serial: both are too small to gain from prange)."""

from contextlib import nullcontext

import numba
import numpy as np
from workloads import CG_TOL, IOU


def cg(a, b):
    x, r, p, ap, rs = np.zeros_like(b), b.copy(), b.copy(), np.empty_like(b), (b * b).sum()
    stop = rs * CG_TOL
    while rs > stop:
        curvature = np.float32(0)
        for i in range(len(b)):  # faster than np.dot at this size
            total = np.float32(0)
            for j in range(len(b)):
                total += a[i, j] * p[j]
            ap[i] = total
            curvature += total * p[i]
        alpha, new = rs / curvature, np.float32(0)
        for i in range(len(b)):
            x[i] += alpha * p[i]
            r[i] -= alpha * ap[i]
            new += r[i] * r[i]
        for i in range(len(b)):
            p[i] = r[i] + new / rs * p[i]
        rs = new
    return x


def nms(boxes, scores):
    order = np.argsort(-scores)
    x1, y1, x2, y2 = boxes[order, 0], boxes[order, 1], boxes[order, 2], boxes[order, 3]
    area, live, keep = (x2 - x1) * (y2 - y1), np.ones_like(scores), np.zeros_like(scores)
    zero, limit = np.float32(0), np.float32(IOU)
    for i in range(len(order)):
        if live[i]:
            keep[order[i]] = 1
            left, top, right, bottom, size = x1[i], y1[i], x2[i], y2[i], area[i]
            for j in range(np.uint64(i + 1), np.uint64(len(order))):  # unsigned: it vectorises
                inter = max(min(x2[j], right) - max(x1[j], left), zero)
                inter *= max(min(y2[j], bottom) - max(y1[j], top), zero)
                live[j] = zero if inter / (area[j] + size - inter) > limit else live[j]
    return keep


tensor, inference = np.array, nullcontext


def load(name, weights):
    return {"cg": cg, "nms": nms}[name]


def prepare(name, fn, case, compiled):
    return numba.njit(fn, fastmath=True, error_model="numpy")
