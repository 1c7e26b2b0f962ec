"""Adds a golden file for each model that has none. The answers are those of the eager code.

    python -m tests.jit.golden

A file that exists is never written again: it stands for what users have saved.
"""

import json

import congeal as cg
from tests.jit.golden.answers import FOLDER, NAMES, outcome, plain
from tests.jit.golden.models import MODELS

for name, (make, specs, calls) in MODELS.items():
    if name not in NAMES:
        cg.seed(0)
        model, lines = make(), []
        cg.jit.save(model, FOLDER / name, specs)
        cg.jit.enable_to_static(False)
        for method, *values in calls:
            pairs = zip(values, specs, strict=True)
            arguments = [plain(cg.to_tensor(value, spec.dtype)) for value, spec in pairs]
            function = getattr(model, method, model)
            lines.append(json.dumps([method, arguments, outcome(function, arguments)]))
        cg.jit.enable_to_static(True)
        (FOLDER / f"{name}.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")
        print("added", name)
