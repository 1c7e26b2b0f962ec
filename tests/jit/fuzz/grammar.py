"""What a random program is made of. A new construct is one more row.

Each row is a template under the feature that it needs. In a template:

    $V   an expression of the kind V      $v   a variable of that kind      $0   a small integer
    !v   a variable to assign to          @v   a new variable               #1   a private name

`$v1` and `@v1` are the same variable each time within one template. A line `BLOCK` is a few
statements, `LOOP` is a few in which `break` and `continue` are allowed, and `RETURN` returns.

The kinds:

    V  a tensor of shape [3]    D  a vector of any length    M  a tensor of shape [2, 3]
    S  a 0-d tensor             N  a 0-d tensor or a float   O  None or a V
    I  an int                   F  a float                   B  a condition    W  a string
    L  a list of V              R  a list of D               K  a list of int
    T  a dict of V              P  a Box
    C  a function (V, I) -> V   A  a function (L, V)         G  a generator function (V, I) of V

Every number is whole, so no order of evaluation rounds and no comparison is near a tie. Every loop
is bounded. An element of a vector is a view in congeal and a copy in NumPy, so it is multiplied
before anything can write to it. `x += y` makes a new tensor but changes an array, so the programs
write `x[:] += y`.
"""

HEADER = """\
class Stop(Exception):
    pass


class Box:
    def __init__(self, v, k):
        self.v, self.k = v, k

    def step(self, v):
        self.k += 1
        if v.sum() > self.k:
            self.v = self.v - v
        return self.v

    def __enter__(self):
        self.k += 2
        return self.v

    def __exit__(self, kind, error, traceback):
        self.k -= 1
        return kind is not None and self.k > 2
"""

# Each gives a value from nothing but variables of the kind V, of which every function has one.
SEEDS = {
    "V": ["$v * 1", "$v + $0"],
    "D": ["$v[1:] * 1", "$v[$v > $0]"],
    "M": ["xp.stack([$v, $v])"],
    "S": ["$v.sum()", "$v[0] * 1", "$v[-1] * 1"],
    "N": ["0.0", "$v.sum()"],
    "O": ["None", "None", "$v"],
    "I": ["$0", "$0", "int($v[1])"],
    "F": ["1.0", "float($v[2])"],
    "B": ["$v.sum() > $0", "$v[0] < $v[1]", "$v[2] > $0", "$v[1] % 2 == 0"],
    "W": ["'a'", "'b'"],
    "L": ["[]", "[$v]", "[$v, $v * 2]"],
    "R": ["[]", "[$v[:2]]"],
    "K": ["[]", "[1, $0]"],
    "T": ["{'a': $v}", "{'a': $v + 1, 'b': $v}"],
    "P": ["Box($v, $0)"],
}

# The kinds of variable that a feature brings.
KINDS = {
    "core": "VI",
    "numbers": "FNSB",
    "sizes": "D",
    "views": "M",
    "none": "O",
    "strings": "W",
    "lists": "LK",
    "ragged": "R",
    "dicts": "T",
    "objects": "P",
}

EXPRESSIONS = {
    "V": {
        "core": [
            "($V + $V)", "($V - $V)", "($V * $V % 7 - 3)", "($V * $I % 5)", "($V + $S)", "(-$V)",
            "($V * 2)", "xp.where($V > $0, $V, $V)", "xp.full([3], $I, 'float64')",
        ],
        "numbers": ["($V + $F)", "($V - $N)"],
        "logic": ["($V if $B else $V)"],
        "views": ["$V[::-1]", "$M[$I % 2]", "$m[0]", "$M.reshape([6])[1:4]", "$M.sum(0)", "$v[:]"],
        "sizes": ["($V + $D.sum())", "xp.concat([$D, $V])[:3]"],
        "none": ["($V if $o1 is None else $o1)"],
        "lists": [
            "($l1[-1] if $l1 else $V)", "($l1[$I % len($l1)] if $l1 else $V)", "sum($L, $V)",
            "xp.stack([*$L, $V]).sum(0)", "($l1.pop() if len($l1) > 1 else $V)",
            "max($L, key=lambda #1: float(#1[0]), default=$V)",
        ],
        "dicts": ["$t['a']", "$t.get('b', $V)", "$t.get($W, $V)", "sum($t.values(), $V)"],
        "objects": ["$p.v", "$p.step($V)"],
        "calls": ["$c($V, $I)", "$c($v, $0)", "($c if $B else $c)($V, $I)"],
        "generators": ["sum($g($V, $I), $V)", "next((#1 for #1 in $g($V, $I) if $B), $V)"],
        "errors": ["$l[$I]", "$t['b']", "$m[$I]", "$l.pop()"],
    },
    "D": {
        "core": [
            "$V", "$v1[$v1 > $0]", "$d1[$d1 > $0]", "$D[: $I]", "$D[$I :]", "$D[1:]", "$D[::2]",
            "xp.concat([$D, $V[:1]])", "xp.concat([$D, $D])[:5]", "($D + $S)", "($d1 * $d1 % 5)",
            "($d1 - $d1[::-1])", "xp.full([$I % 3], 2, 'float64')",
        ],
        "logic": ["($D if $B else $D)"],
        "views": ["$M[:, $I % 3]", "$M.T[1]", "$D[::-1]"],
        "lists": ["xp.concat([$D, *$l])[:7]"],
        "ragged": ["($r1[$I % len($r1)] if $r1 else $D)", "xp.concat($R + [$D])[:7]"],
        "errors": ["($D + $D)"],
    },
    "M": {"core": ["xp.stack([$V, $V])", "($M + $V)", "($M * $V % 3)", "($M @ $m1.T @ $m1 % 5)"]},
    "S": {
        "core": ["$V.sum()", "($V[$I % 3] * 1)", "($S + $S)", "($S * $S % 5)", "($V @ $V % 7)"],
        "sizes": ["$D.sum()", "($d1[-1] * 1 if len($d1) else $S)"],
        "logic": ["max($S, $S)", "($S if $B else $S)", "($S or $S)"],
        "errors": ["($D[$I] * 1)"],
    },
    "N": {"core": ["$S", "$F", "($N + $S)", "($N + $N)", "($N if $B else $N)"]},
    "O": {"core": ["None", "$V", "($O if $B else $O)"], "dicts": ["$t.get('b')"]},
    "I": {
        "core": ["($I + $0)", "(($I - $I) % 7)", "($I * $I % 5)", "($I // 2)", "(int($S) % 4)"],
        "numbers": ["min($I, $I)", "abs($I)", "(-$I)", "(int($F) % 5)", "int(bool($B))"],
        "logic": ["($I if $B else $I)", "($I or $I)", "($I and $I)"],
        "sizes": ["len($D)", "$d.shape[0]", "int(($D > $0).sum())"],
        "lists": ["len($L)", "len($K)", "(sum($K) % 6)", "max($K, default=$0)", "$K.count($I)"],
        "ragged": ["len($R)"],
        "dicts": ["len($t)"],
        "objects": ["$p.k"],
        "comprehensions": ["sum(1 for #1 in range($I % 4) if $v[#1] > $0)"],
        "errors": ["(7 // $I)", "$k[$I]", "$k.index($I)"],
        "effects": ["COUNT"],
    },
    "F": {
        "core": ["float($S)", "(($F + $I) % 8)", "($F * $F % 3)", "max($F, $F)", "float($N)"],
        "logic": ["($F if $B else $I)", "min($I, $F)", "($I * 2 / 2)"],
    },
    "B": {
        "core": ["$S > $0", "$S < $S", "$I > $0", "$I % 2 == 0", "($V > $0).any()", "$I != $I"],
        "logic": ["($B and $B)", "($B or $B)", "(not $B)", "$0 < $S <= 6", "$I < $I < $I", "$I"],
        "numbers": ["$F > $0", "$N > $0", "isinstance($I, int)"],
        "sizes": ["len($D) > 1", "($D > $0).all()"],
        "none": ["$o is None", "($o1 is not None and $o1.sum() > $0)"],
        "strings": ["$w == 'a'", "$w in ('b', 'c')"],
        "lists": ["bool($l)", "len($l) > 1", "$I in $K", "$K == $K"],
        "dicts": ["'b' in $t"],
        "aliases": ["$v is $v"],
        "comprehensions": ["any(#1.sum() > $I for #1 in $L)", "all(#1 > $0 for #1 in $K)"],
    },
    "W": {"core": ["('a' if $B else 'b')", "('c' if $B else $W)"]},
    "L": {
        "core": ["[$V, $V]", "($L + [$V])", "$L[1:]", "$L[: $I]", "list($l)", "$L[::-1]"],
        "logic": ["($L if $B else $L)", "($L or [$V])"],
        "comprehensions": [
            "[#1 + $V for #1 in $L[:4]]", "[#1 for #1 in $L if #1.sum() > $0]",
            "[$V * #1 for #1 in range($I % 4)]", "sorted($L, key=lambda #1: float(#1[1]))",
        ],
        "generators": ["list($g($V, $I))"],
        "views": ["list($M)"],
    },
    "R": {"core": ["[$D, $D]", "($R + [$D])", "$R[1:]", "[$V[:#1] for #1 in range($I % 4)]"]},
    "K": {
        "core": ["[$I, $I]", "($K + [$I])", "$K[: $I]", "sorted($K)", "list(range($I % 4))"],
        "comprehensions": ["[#1 + $I for #1 in $K[:4] if #1 != $I]", "[int(#1) % 5 for #1 in $D]"],
    },
    "T": {
        "core": ["{'a': $V}", "{'a': $V, 'b': $V}", "dict($t)", "($T if $B else $T)"],
        "comprehensions": ["{#1: #2 + $0 for #1, #2 in $t.items()}"],
    },
    "P": {"core": ["Box($V, $I)", "($P if $B else $P)"]},
}  # fmt: skip

SIMPLE = {
    "core": ["!v = $V", "!v1 = !v1 + $V", "!i = $I", "!i += $0", "!v, !i = $V, $I"],
    "numbers": ["!n1 = !n1 + $S", "!f += 1"],
    "aliases": ["!v = $v", "@v = $v", "!v1, !v2 = !v2, !v1", "!l = $l", "!p = $p", "!d = $v"],
    "writes": [
        "$v[:] += $V", "$v[...] -= $0", "$v[$I % 3] = $S", "$v[0] += $0", "$v[:] = $V",
        "$v[1:] = $V[:2]",
        "$v1[$v1 > $0] = $0", "$m[$I % 2] = $V", "$m[:, 1] += $0", "$d[:] += $0", "$d[: $I] = $S",
        "$p.v[:] += $V", "$t['a'][:] += $V", "if $l1:\n    $l1[-1][:] += $V", "$V[1] = $I",
        "if $o1 is not None:\n    $o1[0] = $S",
    ],
    "views": ["@v = $m[$I % 2]", "!v = $v[::-1]", "@d = $v[$I % 3 :]"],
    "none": ["!o = None", "!o1 = $V if !o1 is None else !o1 + $V"],
    "lists": [
        "$l.append($V)", "$l.append($V)", "$k.append($I)", "if $l1:\n    !v = $l1.pop()",
        "if $k1:\n    !i = $k1.pop(0)", "$l.insert($I, $V)", "$l.extend([$V, $V])", "!k += [$I]",
        "if $l1:\n    $l1[0] = $V", "if $k1:\n    $k1[-1] += 1", "del $l[:1]", "$l.reverse()",
        "$k.sort()", "$k.clear()", "!v, *!l = [$V] + $L", "$a($l, $V)",
    ],
    "ragged": ["$r.append($D)", "if $r1:\n    !d = $r1.pop()"],
    "dicts": [
        "$t['a'] = $V", "$t['b'] = $V", "$t.pop('b', None)", "!v = $t.setdefault('b', $V)",
        "if 'b' in $t1:\n    del $t1['b']", "$t.update(b=$V)",
    ],
    "objects": ["$p.v = $V", "$p.k += $0", "$p.k = $I", "$p.step($V)"],
    "calls": ["$c($v, $I)", "!v = $c($V, $I)", "@c = lambda #1, #2: #1 * #2 % 3 + $V"],
    "errors": [
        "assert $B or $B, 'given'", "if $B:\n    !v, !v = $L", "del $k[$I]", "$k.remove($I)",
    ],
    "effects": ["LOG.append($I)", "print('at', $I, $W)", "COUNT += 1", "LOG.append($V * 1)"],
}  # fmt: skip

COMPOUND = {
    "core": [
        "if $B:\n    BLOCK",
        "if $B:\n    BLOCK\nelse:\n    BLOCK",
        "if $B:\n    BLOCK\nelif $B:\n    BLOCK\nelse:\n    BLOCK",
        "for @i in range($I % 4):\n    LOOP",
        "for @i in range(2):\n    LOOP",
        "#1 = 0\nwhile #1 < 3 and $B:\n    #1 += 1\n    LOOP",
    ],
    "loops": [
        "for @i in range($I % 4, 0, -1):\n    LOOP\nelse:\n    BLOCK",
        "for @i in range(2):\n    LOOP\nelse:\n    BLOCK",
        "#1 = 0\nwhile $B and #1 < 2:\n    #1 += 1\n    LOOP\nelse:\n    BLOCK",
        "#1 = 0\nwhile True:\n    #1 += 1\n    if #1 > 2 or $B:\n        break\n    LOOP",
        "for #1 in range(18):\n    if #1 % 8 != 1:\n        continue\n    LOOP",
    ],
    "logic": ["if (@i := $I) > $0:\n    BLOCK"],
    "sizes": ["for #1 in $D[:3]:\n    @s = #1 * 1\n    LOOP"],
    "views": ["for @v in $M:\n    LOOP"],
    "strings": [
        "match $W:\n    case 'a':\n        BLOCK\n    case 'b' if $B:\n        BLOCK",
        "match $I:\n    case 0 | 1:\n        BLOCK\n    case _:\n        BLOCK",
    ],
    "lists": [
        "for @v in $L[:3]:\n    LOOP",
        "for #1, @v in enumerate($l):\n    if #1 > 2:\n        break\n    LOOP",
        "for @i, @v in zip($K[:3], reversed($L[:3])):\n    LOOP",
        "#1 = 0\nwhile $l1 and #1 < 3:\n    #1 += 1\n    @v = $l1.pop()\n    LOOP",
    ],
    "ragged": ["for @d in $R[:3]:\n    LOOP"],
    "dicts": ["for @w, @v in list($t.items()):\n    LOOP"],
    "objects": ["with $p as @v:\n    BLOCK"],
    "generators": [
        "for @v in $g($V, $I):\n    LOOP",
        "for @i, @v in enumerate($g($V, $I)):\n    LOOP\nelse:\n    BLOCK",
    ],
    "exceptions": [
        "try:\n    BLOCK\n    if $B:\n        raise Stop($I)\n    BLOCK\n"
        "except Stop as #1:\n    @i = #1.args[0]\n    BLOCK",
        "try:\n    BLOCK\nexcept (ValueError, LookupError):\n    BLOCK\nelse:\n    BLOCK",
        "try:\n    BLOCK\nexcept Exception:\n    BLOCK\n    if $B:\n        raise",
        "try:\n    BLOCK\nfinally:\n    BLOCK",
        "try:\n    BLOCK\nfinally:\n    $v[0] += 1",
        "try:\n    BLOCK\nexcept ValueError:\n    BLOCK\nfinally:\n    BLOCK",
    ],
}

# What may end a block. An error with "given" in its text is the program's own.
JUMPS = {
    "jumps": ["break", "continue", "break", "continue", "RETURN"],
    "exceptions": ["raise ValueError(f'given {$i}')", "raise KeyError('given')", "raise Stop($I)"],
}

# Variables of `main` that hold objects from outside the call, for a program with effects.
OUTSIDE = {"L": "@l = state['items']", "T": "@t = state['table']", "P": "@p = state['box']"}

# What the second argument may be, given the first.
SHARES = ["SHARE = lambda v: v", "SHARE = lambda v: v[::-1]"]

FEATURES = sorted({*KINDS, *SIMPLE, *COMPOUND, *JUMPS, "closures", "recursion", "comprehensions"})
