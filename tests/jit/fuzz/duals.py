"""Gradients that owe nothing to congeal: forward mode, on NumPy arrays of dual numbers."""

import operator

import numpy as np

_EXACT = 2.0**50


class Inexact(BaseException):
    """A number is so large that the order of a sum could matter."""


class Dual:
    """A value and its derivatives. `bound` is what they would add up to if nothing cancelled."""

    def __init__(self, value, slope=0.0, bound=0.0):
        if max(abs(value), bound) > _EXACT:
            raise Inexact
        self.value, self.slope, self.bound = float(value), slope, bound

    def __neg__(self):
        return Dual(-self.value, -self.slope, self.bound)

    def __mod__(self, modulus):
        return Dual(self.value % modulus, self.slope, self.bound)

    def sum(self):
        return self

    def __float__(self):
        return self.value

    def __int__(self):
        return int(self.value)

    def __bool__(self):
        return bool(self.value)


def lift(number):
    return number if isinstance(number, Dual) else Dual(number)


def _add(a, b):
    return Dual(a.value + b.value, a.slope + b.slope, a.bound + b.bound)


def _multiply(a, b):
    bound = a.bound * abs(b.value) + b.bound * abs(a.value)
    return Dual(a.value * b.value, a.slope * b.value + b.slope * a.value, bound)


def _define(name, function):
    def method(self, other):
        return NotImplemented if isinstance(other, np.ndarray) else function(self, lift(other))

    setattr(Dual, f"__{name}__", method)


for _name, _function in {
    "add": _add,
    "radd": _add,
    "mul": _multiply,
    "rmul": _multiply,
    "sub": lambda a, b: _add(a, -b),
    "rsub": lambda a, b: _add(b, -a),
}.items():
    _define(_name, _function)
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    _function = getattr(operator, _name)
    _define(_name, lambda a, b, compare=_function: compare(a.value, b.value))


def variables(arrays):
    """The arrays as duals, with one derivative for each of all their elements."""
    slopes = iter(np.eye(sum(array.size for array in arrays)))
    return [np.array([Dual(x, next(slopes), 1.0) for x in array], object) for array in arrays]


def constants(array):
    return np.array([Dual(x) for x in array], object)


class library:
    """What a program knows as `xp`."""

    stack, concat, where = np.stack, np.concat, np.where

    @staticmethod
    def full(shape, value, dtype):
        return constants(np.full(shape, value, dtype))
