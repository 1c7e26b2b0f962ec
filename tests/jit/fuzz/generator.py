"""Writes the source of one random program by filling in the grammar's templates."""

import ast
import itertools
import random
import re
from dataclasses import dataclass, field, replace

from tests.jit.fuzz import grammar

_HOLE = re.compile(r"([$!@])([A-Za-z0])(\d?)|#\d")
_INDENT = "    "
_RARE = {"errors": 0.15, "effects": 0.15, "ragged": 0.15, "strings": 0.15}
_NEEDS = {"closures": "calls", "recursion": "calls", "ragged": "sizes"}


@dataclass
class Scope:
    """A variable's kind is the first letter of its name."""

    readable: list = field(default_factory=list)
    writable: list = field(default_factory=list)
    returns: str = "return $V"
    in_loop: bool = False
    yields: bool = False
    depth: int = 0

    def inner(self, **changes):
        copies = {"readable": list(self.readable), "writable": list(self.writable)}
        return replace(self, **{**copies, "depth": self.depth + 1, **changes})

    def add(self, name):
        self.readable.append(name)
        if name[0] not in "cag":  # or a closure could come to call itself for ever
            self.writable.append(name)

    def names(self, sigil, kind):
        return [x for x in (self.writable if sigil == "!" else self.readable) if x[0] == kind]


class Generator:
    """Each program has only a few features, so that those meet often."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        chosen = {x for x in grammar.FEATURES if self.random.random() < _RARE.get(x, 0.3)}
        chosen |= {"core"} | {_NEEDS[x] for x in chosen & _NEEDS.keys()}
        self.features = sorted(chosen | ({"jumps"} if self.random.random() < 0.5 else set()))
        self.kinds = "".join(grammar.KINDS.get(x, "") for x in self.features)
        self.serials = itertools.count()
        self.budget = 0  # of statements

    def chance(self, probability):
        return self.random.random() < probability

    def fresh(self, kind):
        return f"{kind.lower()}{next(self.serials)}"

    def pick(self, table, scope):
        """A template whose variables exist, or None."""
        groups = [[t for t in table.get(x, ()) if _fits(t, scope)] for x in self.features]
        groups = [group for group in groups if group]
        return self.random.choice(self.random.choice(groups)) if groups else None

    def expression(self, kind, scope, depth):
        variables = scope.names("$", kind.lower())
        if depth < 2 and self.chance(0.75 - 0.4 * depth):
            template = self.pick(grammar.EXPRESSIONS[kind], scope)
        elif variables and self.chance(0.8):
            return self.random.choice(variables)
        else:
            template = self.random.choice(grammar.SEEDS[kind])
        return f"({self.fill(template, scope, {}, depth + 1)})"

    def fill(self, line, scope, named, depth=0):
        made = []

        def hole(match):
            text, (sigil, kind, number) = match[0], match.groups()
            if kind == "0":
                return str(self.random.randint(-1, 3))
            if kind and kind.isupper():
                return self.expression(kind, scope, depth)
            if text in named:
                return named[text]
            if sigil in ("$", "!"):
                name = self.random.choice(scope.names(sigil, kind))
            else:
                name = self.fresh(kind or "e")
                made.extend([name] if kind else [])
            if number or not kind:
                named[text] = name
            return name

        line = _HOLE.sub(hole, line)
        for name in made:
            scope.add(name)
        return line

    def expand(self, template, scope):
        """The lines of a statement. Only a simple one adds its variables to `scope`."""
        lines, named, clause, may_jump = [], {}, scope, False
        for line in template.split("\n"):
            word = line.lstrip()
            margin = line[: -len(word)]
            if word.endswith(":"):
                may_jump = word.startswith(("if", "el", "case", "except")) or self.chance(0.2)
            if not margin and word.endswith(":"):
                clause = scope.inner(depth=scope.depth)
            if word in ("BLOCK", "LOOP"):
                inner = clause.inner(in_loop=scope.in_loop or word == "LOOP")
                lines += [margin + x for x in self.block(inner, may_jump)]
                if "errors" in self.features and self.chance(0.2):  # may be unbound when read
                    scope.readable += [x for x in inner.writable if x not in scope.readable][:1]
            else:
                lines.append(self.fill(line.replace("RETURN", scope.returns), clause, named))
        return lines

    def statement(self, scope):
        self.budget -= 1
        if scope.yields and self.chance(0.35):
            return self.expand(self.random.choice(["yield $V", "yield $V", "yield from $L"]), scope)
        if scope.depth < 3 and self.budget > 0 and self.chance(0.55 - 0.12 * scope.depth):
            if "closures" in self.features and self.chance(0.25):
                return self.closure(scope)
            return self.expand(self.pick(grammar.COMPOUND, scope), scope)
        if scope.depth and self.chance(0.15) and (jump := self.pick(grammar.JUMPS, scope)):
            return self.expand(f"if $B:\n{_INDENT}{jump}", scope)
        if self.chance(0.3):
            kind = self.random.choice(self.kinds)
            sigil = "!" if scope.names("!", kind.lower()) and self.chance(0.85) else "@"
            return self.expand(f"{sigil}{kind.lower()} = ${kind}", scope)
        return self.expand(self.pick(grammar.SIMPLE, scope), scope)

    def block(self, scope, may_jump):
        count = self.random.randint(1, 3) if self.budget > 0 else 1
        lines = [line for _ in range(count) for line in self.statement(scope)]
        if may_jump and self.chance(0.2) and (jump := self.pick(grammar.JUMPS, scope)):
            lines += self.expand(jump, scope)
        return lines

    def function(self, name, parameters, scope, start=(), end="RETURN", count=2):
        """A definition with the templates `start`, then `count` statements, then `end`."""
        for parameter in parameters:
            if parameter[0] != "e":
                scope.add(parameter)
        lines = ["global COUNT"] * ("effects" in self.features)
        lines += [line for template in start for line in self.expand(template, scope)]
        lines += [line for _ in range(count) for line in self.statement(scope)]
        lines += self.expand(end or self.everything(scope), scope)
        return [f"def {name}({', '.join(parameters)}):", *(_INDENT + line for line in lines)]

    def everything(self, scope):
        """Return most variables; the others are dead, which staging makes use of."""
        names = [x for x in scope.writable if self.chance(0.8)]
        parts = [f"({x}.v, {x}.k)" if x[0] == "p" else x for x in names]
        return f"return [{', '.join(parts)}]"

    def closure(self, scope):
        shared = [x for x in scope.writable if self.chance(0.5)]
        inner = scope.inner(writable=shared, returns="return $V", in_loop=False, yields=False)
        start = [f"nonlocal {', '.join(shared)}"] * bool(shared)
        name = self.fresh("c")
        lines = self.function(name, [self.fresh("v"), self.fresh("i")], inner, start)
        scope.add(name)
        return [*lines, *self.expand(f"!v = {name}($V, $I)", scope)]

    def recursive(self, name, scope):
        fuel = self.fresh("e")
        base = f"if {fuel} <= 0 or {fuel} > 3 or $B:\n{_INDENT}RETURN"
        call = f"{name}($V, {fuel} - 1)"
        end = self.random.choice(
            [
                f"return {call}",
                f"return {call} + $V",
                f"@v = {call}\nRETURN",
                f"return {call} - {call}",
            ]
        )
        return self.function(name, [self.fresh("v"), fuel], scope, [base, "@i = $0"], end, count=1)

    def helpers(self, module):
        """The module's other functions, each of which may call those before it."""
        for feature, kind in (
            ("calls", "c"), ("recursion", "c"), ("lists", "a"), ("generators", "g"),
        ):  # fmt: skip
            if feature not in self.features or (kind == "a" and "calls" not in self.features):
                continue
            name, self.budget = self.fresh(kind), 3
            parameters = [self.fresh(x) for x in ("lvi" if kind == "a" else "vi")]
            scope = module.inner(returns="return $V" if kind == "c" else "return")
            if feature == "recursion":
                yield self.recursive(name, scope)
            elif kind == "a":
                yield self.function(name, parameters[:2], scope, ["@i = $0"], "$l.append($V)", 1)
            else:
                scope.yields = kind == "g"
                yield self.function(
                    name, parameters, scope, end="yield $V" * scope.yields or "RETURN"
                )
            module.add(name)

    def program(self):
        module = Scope()
        functions = list(self.helpers(module))
        scope = module.inner(depth=0, returns="return $V, $I")
        scope.add("v_x"), scope.add("v_y"), scope.add("v_z")
        if "sizes" in self.features:
            scope.add("d_w")
        start = ["@i = int(count)"]
        for kind in self.kinds:
            if "effects" in self.features and kind in grammar.OUTSIDE:
                start.append(grammar.OUTSIDE[kind])
            elif self.chance(0.75):
                start.append(f"@{kind.lower()} = {self.random.choice(grammar.SEEDS[kind])}")
        self.budget = self.random.randint(4, 10)
        lines = self.function("main", [], scope, start, "", self.random.randint(2, 4))
        state = ", state" * ("effects" in self.features)
        lines[0] = f"def main(v_x, v_y, v_z, d_w, count{state}):"
        if "aliases" in self.features and self.chance(0.3):
            lines.append(self.random.choice(grammar.SHARES))
        source = "\n".join(itertools.chain(*functions, lines))
        source = ast.unparse(ast.parse(source)) + "\n"  # without needless brackets
        return f"{grammar.HEADER}\n\n{source}" if re.search("[Bb]ox|Stop", source) else source


def _fits(template, scope):
    if template in ("break", "continue"):
        return scope.in_loop
    if scope.yields and re.search(r"^with |finally:\s+BLOCK", template):
        return False  # a generator that is being closed may neither yield nor raise
    holes = re.findall(r"([$!])([a-z])", template)
    return all(scope.names(sigil, kind) for sigil, kind in holes)


def generate(seed):
    """The source of a module whose `main` takes three vectors, one of any length, and a count."""
    return Generator(seed).program()
