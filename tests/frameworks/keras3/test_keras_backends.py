"""Keras 3 imports its backend, and other frameworks too, while it is itself half imported."""

import pytest

FIT = """
    import keras, numpy
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD({rate}), "mse")
    model.fit(numpy.ones((4, 2)), numpy.zeros(4), batch_size=2, epochs=3)
"""


@pytest.mark.parametrize("backend", ["jax", "tensorflow", "torch"])
def test_fit(project, backend):
    project.env["KERAS_BACKEND"] = backend
    run = project.script(FIT.format(rate=0.1))
    assert (run.status, run.report["steps"], run.report["findings"]) == (0, 6, [])
    assert project.script(FIT.format(rate=0.0)).causes == ["weights-unchanged"]
