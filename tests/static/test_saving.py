import numpy as np
import pytest

import congeal as cg
from congeal import static
from tests.static.models import FEED, assert_close, build, classifier, weights


@pytest.fixture
def model(executor):
    model = build(cg.optimizer.Adam)
    executor.run(model.startup)
    return model


def test_training_goes_on_from_a_checkpoint_in_a_new_scope(model, executor, tmp_path):
    def step():
        cg.seed(1)
        executor.run(model.main, FEED)
        return weights(model.main)

    assert "linear_0.w_0_moment1_0" in step()
    static.save_persistables(executor, tmp_path, static.IrGraph(model.main))
    expected = step()
    with static.scope_guard(static.Scope()):
        with pytest.raises(RuntimeError, match="startup program"):
            static.save_persistables(executor, tmp_path, model.main)
        static.load_persistables(executor, tmp_path, model.main)
        np.testing.assert_equal(step(), expected)


def test_a_failed_restore_changes_no_weight(model, executor, tmp_path):
    def save_another(folder, **options):
        with (
            static.program_guard(static.Program(), static.Program()),
            static.scope_guard(static.Scope()),
            cg.utils.unique_name.guard(),
        ):
            executor.run(build(**options).startup)
            static.save_persistables(executor, tmp_path / folder)

    save_another("wider", channels=3, optimizer=cg.optimizer.Adam)
    save_another("untrained")
    save_another("cut", optimizer=cg.optimizer.Adam)
    (file,) = (tmp_path / "cut").iterdir()
    file.write_bytes(file.read_bytes()[:-8])
    before = weights(model.main)
    for folder, error, message in [
        ("wider", ValueError, r"`conv2d_0.w_0` is float32\[3, 1, 3, 3\] in .*wider"),
        ("untrained", ValueError, "untrained.* has no `conv2d_0.w_0_moment1_0`"),
        ("cut", ValueError, "cut.* is damaged"),
        ("absent", FileNotFoundError, "absent"),
    ]:
        with pytest.raises(error, match=message):
            static.load_persistables(executor, tmp_path / folder, model.main)
    np.testing.assert_equal(weights(model.main), before)


def test_an_inference_model_is_in_test_mode_and_loads_both_ways(model, executor, tmp_path):
    path, image, label = tmp_path / "model", *FEED.values()
    feeds, fetches = [model.label, model.image], [model.logits, model.loss]
    static.save_inference_model(path, feeds, fetches, executor)
    program, names, targets = static.load_inference_model(path, executor)
    assert names == ["label", "image"]
    logits, loss = executor.run(program, FEED, targets)
    cg.disable_static()
    assert_close(logits, model.net.eval()(cg.to_tensor(image)).numpy())
    loaded = cg.jit.load(path)
    assert set(loaded.state_dict()) == {x.name for x in model.net.parameters()}
    assert_close(loaded(label, image)[1].numpy(), loss)
    assert_close(loaded(image=image[:2], label=label[:2])[0].numpy(), logits[:2])
    with pytest.raises(ValueError, match="need `label`, which is not in feed_vars"):
        static.save_inference_model(path, model.image, model.loss, executor)


def test_a_file_of_jit_save_loads_as_a_program(executor, tmp_path):
    with cg.dygraph.guard():
        net = classifier().eval()
        cg.jit.save(net, tmp_path / "net", [static.InputSpec([None, 1, 5, 5], name="image")])
        expected = net(cg.to_tensor(FEED["image"])).numpy()
    program, (name,), targets = static.load_inference_model(tmp_path / "net", executor)
    assert_close(executor.run(program, {name: FEED["image"]}, targets)[0], expected)


def test_a_saved_model_that_draws_draws_anew(executor, tmp_path):
    x, unused = static.data("x", [None]), static.data("unused", [None])
    static.save_inference_model(tmp_path / "noise", [unused, x], x + cg.rand(x.shape), executor)
    cg.disable_static()
    loaded, zeros = cg.jit.load(tmp_path / "noise"), cg.zeros([3])
    assert loaded(zeros[:1], zeros).tolist() != loaded(zeros[:1], zeros).tolist()
