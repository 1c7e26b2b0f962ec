"""Train a convolutional net as a static program, checkpoint it, and save it for inference.

Give it a folder with MNIST's IDX files. Without one it writes scikit-learn's digits in that format.
"""

import argparse
import gzip
import statistics
import struct
import tempfile
import timeit
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import congeal as cg
import congeal.nn.functional as F
from congeal import nn, static

BATCH = 64
IMAGE, LABEL = ([None, 1, 28, 28], "float32"), ([None, 1], "int64")


def write_digits(folder):
    """The 8 x 8 digits, enlarged to 24 x 24 inside a margin, as MNIST's four files."""
    digits = load_digits()
    images = np.pad(np.kron(digits.images, np.ones((3, 3))), [(0, 0), (2, 2), (2, 2)]) * 255 / 16
    parts = train_test_split(images, digits.target, test_size=0.2, random_state=0)
    names = ["train-images", "t10k-images", "train-labels", "t10k-labels"]
    for name, array in zip(names, parts, strict=True):
        header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
        data = gzip.compress(header + array.astype("uint8").tobytes())
        Path(folder, f"{name}-idx{array.ndim}-ubyte.gz").write_bytes(data)


def conv_net():
    return nn.Sequential(
        nn.Conv2D(1, 8, 5),
        nn.MaxPool2D(2),
        nn.BatchNorm2D(8, momentum=0.8),
        nn.ReLU(),
        nn.Conv2D(8, 16, 5),
        nn.MaxPool2D(2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * 4 * 4, 10),
    )


def build():
    """The forward program and its startup program, with the variables that matter."""
    model = SimpleNamespace(main=static.Program(), startup=static.Program())
    with static.program_guard(model.main, model.startup), cg.utils.unique_name.guard():
        model.image, model.label = static.data("image", *IMAGE), static.data("label", *LABEL)
        model.logits = conv_net()(model.image)
        model.loss = F.cross_entropy(model.logits, model.label)
    return model


def feeds(model, reader):
    feeder = static.DataFeeder([model.image, model.label], cg.CPUPlace())
    return [feeder.feed(samples) for samples in cg.batch(reader, BATCH)()]


def train(executor, model, batches, epochs):
    """Add an optimizer to the main program, start from fresh weights, and train."""
    with static.program_guard(model.main, model.startup):
        cg.optimizer.Adam(5e-3).minimize(model.loss)
    executor.run(model.startup)
    compiled = static.CompiledProgram(model.main).with_data_parallel(loss_name=model.loss.name)
    for epoch in range(epochs):
        losses = [executor.run(compiled, feed, [model.loss])[0].item() for feed in batches]
        print(f"Epoch {epoch + 1}: loss {statistics.mean(losses):.4f}")
    return compiled


def accuracy(predict, batches):
    right = [predict(feed["image"]).argmax(axis=1) == feed["label"][:, 0] for feed in batches]
    return np.concatenate(right).mean()


def predictor(executor, model):
    """From images to logits, by a clone for test, which needs no labels for those."""
    program = model.main.clone(for_test=True)
    return lambda image: executor.run(program, {"image": image}, [model.logits])[0]


def zero_weights(program):
    for parameter in program.all_parameters():
        weight = static.global_scope().find_var(parameter.name).get_tensor()
        weight.set(np.zeros(weight.shape()), cg.CPUPlace())


def step_times(executor, compiled, model, feed, rounds=200):
    """The median seconds of a training step: through the executor, and under `to_static`."""
    net = conv_net()
    optimizer = cg.optimizer.Adam(5e-3, parameters=net.parameters())

    @cg.jit.to_static(input_spec=[static.InputSpec(*IMAGE), static.InputSpec(*LABEL)])
    def step(image, label):
        loss = F.cross_entropy(net(image), label)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    tensors = [cg.to_tensor(feed[name]) for name in ("image", "label")]
    steps = [lambda: executor.run(compiled, feed, [model.loss]), lambda: step(*tensors)]
    times = [[timeit.timeit(run, number=1) for run in steps] for _ in range(rounds)]
    return np.median(times, axis=0)


def run(data_folder, output_folder, epochs=5):
    """Returns the held-out accuracy at each stage, and what `step_times` needs."""
    cg.seed(0)
    cg.enable_static()
    model, executor = build(), static.Executor(cg.CPUPlace())
    training = feeds(model, cg.dataset.mnist.train(data_folder))
    held_out = feeds(model, cg.dataset.mnist.test(data_folder))
    compiled = train(executor, model, training, epochs)
    predict = predictor(executor, model)
    scores = {"trained": accuracy(predict, held_out)}

    static.save_persistables(executor, output_folder, model.main)
    zero_weights(model.main)
    scores["zeroed"] = accuracy(predict, held_out)
    static.load_persistables(executor, output_folder, model.main)
    scores["restored"] = accuracy(predict, held_out)

    path = Path(output_folder, "mnist")
    static.save_inference_model(path, [model.image], [model.logits], executor)
    cg.disable_static()
    loaded = cg.jit.load(path)
    scores["loaded by jit.load"] = accuracy(lambda image: loaded(image).numpy(), held_out)
    return scores, (executor, compiled, model, training[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="where MNIST's IDX files are")
    folder = parser.parse_args().folder
    with tempfile.TemporaryDirectory() as scratch:
        if folder is None:
            write_digits(scratch)
        scores, setup = run(folder or scratch, scratch)
    for stage, score in scores.items():
        print(f"{score:6.1%} of held-out digits are right when {stage}")
    by_hand, traced = step_times(*setup)
    print(f"A step takes {by_hand * 1e3:.2f} ms, {by_hand / traced:.3f} times that of `to_static`")


if __name__ == "__main__":
    main()
