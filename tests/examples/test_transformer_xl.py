import numpy as np

import congeal as cg
from examples import transformer_xl as xl


def test_one_program_trains_as_eagerly_and_beats_letter_counts(eagerly):
    text = xl.load_text()
    eager_bits = eagerly(list, xl.train(xl.make_step(xl.TransformerXL()), text, 4, 8))
    cg.seed(0)
    step = xl.make_step(xl.TransformerXL())
    bits = list(xl.train(step, text, 80, 8))
    np.testing.assert_allclose(bits[:4], eager_bits, rtol=1e-4)
    shares = np.unique(text, return_counts=True)[1] / len(text)
    assert np.mean(bits[-10:]) < -(shares * np.log2(shares)).sum() - 0.3
    assert len(step.program_cache) == 1


def test_memories_stand_in_for_earlier_segments_and_stop_growing(reload):
    model, tokens = xl.TransformerXL(), cg.randint(0, 256, [2, 60])
    whole, _ = model(tokens, xl.no_memories(2))
    loaded, memories = reload(model, [xl.TOKENS, xl.MEMORIES]), xl.no_memories(2)
    for start, end in [(0, 1), (1, 30), (30, 60)]:
        with cg.no_grad():
            logits, memories = loaded(tokens[:, start:end], memories)
        np.testing.assert_allclose(logits.numpy(), whole[:, start:end].numpy(), atol=1e-4)
        assert memories[0].shape == [2, min(end, xl.MEMORY), xl.WIDTH]
