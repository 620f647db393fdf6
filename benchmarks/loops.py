"""One training step in each framework, for `watching.py`. Each takes the model's width."""

import sys
import time

import numpy


def inputs_for(width):
    return numpy.random.RandomState(0).randn(width, width).astype("float32")


def torch_step(width):
    import torch

    layers = [part for _ in range(4) for part in (torch.nn.Linear(width, width), torch.nn.Tanh())]
    model, inputs = torch.nn.Sequential(*layers), torch.tensor(inputs_for(width))
    optimizer = torch.optim.Adam(model.parameters())

    def step():
        optimizer.zero_grad()
        (model(inputs) - inputs).pow(2).mean().backward()
        optimizer.step()

    return step


def tensorflow_step(width, compiled=True):
    import tensorflow as tf

    model = tf.keras.Sequential([tf.keras.layers.Dense(width, "tanh") for _ in range(4)])
    inputs, optimizer = tf.constant(inputs_for(width)), tf.keras.optimizers.Adam()

    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(inputs) - inputs) ** 2)
        optimizer.apply(tape.gradient(loss, model.weights), model.weights)
        return loss

    return tf.function(step) if compiled else step


def session_step(width):
    import tensorflow.compat.v1 as tf

    tf.disable_eager_execution()
    outputs = inputs = tf.constant(inputs_for(width))
    for _ in range(4):
        outputs = tf.tanh(outputs @ tf.Variable(inputs / width))
    train = tf.train.AdamOptimizer().minimize(tf.reduce_mean((outputs - inputs) ** 2))
    session = tf.Session()
    session.run(tf.global_variables_initializer())
    return lambda: session.run(train)


def jax_step(width):
    import jax
    import optax

    inputs, optimizer = jax.numpy.asarray(inputs_for(width)), optax.adam(0.001)
    weights = [inputs / width for _ in range(4)]
    state = [weights, optimizer.init(weights)]

    def loss(weights, inputs):
        outputs = inputs
        for weight in weights:
            outputs = jax.numpy.tanh(outputs @ weight)
        return ((outputs - inputs) ** 2).mean()

    @jax.jit
    def update(weights, moments, inputs):
        updates, moments = optimizer.update(jax.grad(loss)(weights, inputs), moments)
        return optax.apply_updates(weights, updates), moments

    def step():
        state[:] = jax.block_until_ready(update(*state, inputs))

    return step


def spacy_step(width):
    import spacy

    nlp = spacy.blank("en")
    nlp.add_pipe("tagger", config={"model": _tagger(width)})
    words = [f"word{number}" for number in range(width)]
    tags = ["AB"[number % 2] for number in range(width)]
    examples = [spacy.training.Example.from_dict(nlp.make_doc(" ".join(words)), {"tags": tags})]
    optimizer = nlp.initialize(lambda: examples)
    return lambda: nlp.update(examples, sgd=optimizer)


def _tagger(width):
    from spacy.pipeline.tagger import DEFAULT_TAGGER_MODEL as DEFAULT

    return {**DEFAULT, "tok2vec": {**DEFAULT["tok2vec"], "width": max(width // 4, 8), "depth": 2}}


LOOPS = {
    "torch": torch_step,
    "tf.function": tensorflow_step,
    "tf-eager": lambda width: tensorflow_step(width, compiled=False),
    "tf-session": session_step,
    "jax": jax_step,
    "spacy": spacy_step,
}


def main(name, width):
    """Makes as many steps as each line of stdin asks for, and prints the seconds of one."""
    step = LOOPS[name](int(width))
    for steps in map(int, sys.stdin):
        started = time.perf_counter()
        for _ in range(steps):
            step()
        print((time.perf_counter() - started) / steps, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
