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


APPLY = """
    import keras
    frozen, trained = keras.Variable([1.0]), keras.Variable([1.0])
    optimizer = keras.optimizers.SGD(0.1)
    optimizer.build([frozen, trained])
    optimizer.apply([keras.ops.zeros(1)], iter([frozen]))
    optimizer.apply([keras.ops.ones(1)], iter([trained]))
"""


@pytest.mark.parametrize("backend", ["tensorflow", "torch"])
def test_one_optimizer_on_several_iterators_of_variables(project, backend):
    project.env["KERAS_BACKEND"] = backend
    run = project.script(APPLY)
    assert (run.status, run.report["steps"]) == (0, 2)
