"""Non-maximum suppression in plain Python, saved as one program for any number of boxes."""

import tempfile
from pathlib import Path

import numpy as np

import congeal as cg
from congeal.static import InputSpec

INPUT_SPEC = [InputSpec(["boxes", 4]), InputSpec(["boxes"]), InputSpec([])]


def area(low, high):
    return (high - low).clip(min=0).prod(axis=-1)


def overlap(box, others):
    """Intersection over union, for boxes of left, top, right and bottom."""
    common = area(cg.maximum(box[:2], others[:, :2]), cg.minimum(box[2:], others[:, 2:]))
    return common / (area(box[:2], box[2:]) + area(others[:, :2], others[:, 2:]) - common)


def suppress(boxes, scores, threshold):
    """The positions of the boxes that no better, kept box overlaps by more than `threshold`."""
    waiting, kept = scores.argsort(descending=True), []
    while len(waiting) > 0:
        best, others = waiting[0], waiting[1:]
        kept.append(best)
        waiting = others[overlap(boxes[best], boxes[others]) <= threshold]
    return cg.stack(kept) if kept else cg.zeros([0], "int64")


def detections(objects, seed=0):
    """Twenty noisy boxes around each object, with scores."""
    random = np.random.default_rng(seed)
    centres = random.uniform(0, 1000, (objects, 2)).repeat(20, axis=0)
    boxes = np.hstack([centres - 30, centres + 30]) + random.normal(0, 2, (len(centres), 4))
    return boxes.astype("float32"), random.random(len(boxes), "float32")


def main():
    with tempfile.TemporaryDirectory() as folder:
        cg.jit.save(suppress, Path(folder, "nms"), input_spec=INPUT_SPEC)
        loaded = cg.jit.load(Path(folder, "nms"))
    for objects in (0, 3, 50):
        boxes, scores = detections(objects)
        kept = loaded(cg.to_tensor(boxes), cg.to_tensor(scores), cg.to_tensor(0.5))
        print(f"{len(boxes):4} boxes around {objects:2} objects: {len(kept)} kept")


if __name__ == "__main__":
    main()
