import congeal as cg
from examples import digits


def test_a_new_process_reaches_97_percent_at_any_batch_size(tmp_path):
    training, held_out = digits.load_data()
    model = digits.DigitNet()
    digits.train(model, training, epochs=6)
    digits.save(model, tmp_path / "digits")
    accuracies = digits.evaluate_in_new_process(tmp_path / "digits", held_out, [1, 7, 360])
    logits, _ = model.forward.dygraph_function(*map(cg.to_tensor, held_out))
    eager = (logits.numpy().argmax(axis=1) == held_out[1]).mean()
    assert eager >= 0.97 and accuracies == dict.fromkeys([1, 7, 360], eager)


def test_the_loaded_loop_follows_its_data(reload):
    loaded = reload(digits.collatz_steps, [cg.static.InputSpec([], "int64")])
    assert [loaded(cg.to_tensor(start)) for start in (1, 6, 27)] == [0, 8, 111]
