import pytest

import congeal as cg
from examples import beam_search, nms


def search_with_strings(table, prefix, width, limit):
    beams = [(" " * beam_search.ORDER + prefix, 0.0, False)]
    for _ in range(limit):
        grown = [beam for beam in beams if beam[2]]
        for text, score, _ in (beam for beam in beams if not beam[2]):
            chances = table[tuple(beam_search.encode(text[-beam_search.ORDER :]))]
            for letter, chance in zip(beam_search.LETTERS, chances.tolist(), strict=True):
                grown.append((text + letter, score + chance, letter == " "))
        beams = sorted(grown, key=lambda beam: -beam[1])[:width]
    return beams


def test_beam_search(reload):
    table = cg.nn.functional.log_softmax(2 * cg.randn([27] * 4) + 3 * (cg.arange(27) == 0)).numpy()
    model = beam_search.BeamSearch(table)
    for runner in (model, reload(model, beam_search.INPUT_SPEC)):
        for case in [("fun", 4, 12), ("", 1, 5), ("a", 9, 2), ("word", 3, 0)]:
            words, scores = zip(*beam_search.complete(runner, *case), strict=True)
            texts, expected, _ = zip(*search_with_strings(table, *case), strict=True)
            assert list(words) == [text.strip() for text in texts]
            assert scores == pytest.approx(expected, abs=1e-4)


def suppress_with_numbers(boxes, scores, threshold):
    def overlap(a, b):
        width, height = (max(0, min(a[i + 2], b[i + 2]) - max(a[i], b[i])) for i in (0, 1))
        both = sum((right - left) * (bottom - top) for left, top, right, bottom in (a, b))
        return width * height / (both - width * height)

    kept = []
    for candidate in sorted(range(len(boxes)), key=lambda i: -scores[i]):
        if all(overlap(boxes[candidate], boxes[other]) <= threshold for other in kept):
            kept.append(candidate)
    return kept


def test_non_maximum_suppression(reload):
    for runner in (nms.suppress, reload(nms.suppress, nms.INPUT_SPEC)):
        for objects, threshold in [(0, 0.5), (1, 0.5), (6, 0.5), (3, 0.85)]:
            arguments = *nms.detections(objects), threshold
            kept = runner(*map(cg.to_tensor, arguments))
            assert kept.tolist() == suppress_with_numbers(*arguments)
