import numpy as np

import congeal as cg
from examples import clip


def test_it_trains_as_eagerly_and_then_classifies_by_caption(eagerly, reload):
    images, held_out, labels, answers = clip.load_data()
    eager_losses = eagerly(clip.train, clip.CLIP(), images, labels, 1)
    cg.seed(0)
    model = clip.CLIP()
    losses = clip.train(model, images, labels, epochs=6)
    np.testing.assert_allclose(losses[:10], eager_losses[:10], rtol=1e-3)
    logits = clip.match(reload(model, clip.INPUT_SPEC), held_out)
    np.testing.assert_allclose(logits, clip.match(model, held_out), atol=1e-4)
    assert (logits.argmax(axis=1) == answers).mean() > 0.9


def test_a_caption_is_read_only_up_to_its_end():
    tower, tokens = clip.TextTower(8), clip.tokenize(["the digit two"] * 2)
    tokens[1, -1] = clip.WORDS.index("nine")
    np.testing.assert_allclose(*tower(tokens).numpy(), atol=1e-6)
