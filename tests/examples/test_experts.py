import numpy as np

import congeal as cg
from examples import experts


def test_it_trains_as_eagerly_and_leaves_the_idle_expert_alone(eagerly, reload):
    rows, held_out, labels, answers = experts.load_data()
    eager_losses = eagerly(experts.train, experts.MixtureOfExperts(), rows, labels, 1)
    cg.seed(0)
    model = experts.MixtureOfExperts()
    idle = model.experts[-1][0].weight.tolist()
    losses = experts.train(model, rows, labels, epochs=8)
    np.testing.assert_allclose(losses[:10], eager_losses[:10], rtol=1e-4)
    assert model.experts[-1][0].weight.tolist() == idle

    logits, counts = reload(model, [experts.ROWS])(held_out)
    assert counts[-1] == 0 and sum(counts) == 2 * len(held_out)
    assert (logits.argmax(axis=1) == answers).numpy().mean() > 0.9
    # The same, by running every expert on every row.
    scores = model.router(held_out).numpy()
    gates = np.exp(scores) * (scores >= np.sort(scores)[:, -2:-1])
    dense = np.einsum("re,erc->rc", gates, [expert(held_out).numpy() for expert in model.experts])
    np.testing.assert_allclose(logits.numpy(), dense / gates.sum(axis=1)[:, None], atol=1e-4)
