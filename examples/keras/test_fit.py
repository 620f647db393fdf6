import numpy as np
import pytest
import tensorflow as tf
from tensorflow import keras


def build():
    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(16), keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.02), "mse")
    return model


@pytest.mark.smoke_train(min_steps=3)
def test_training(smoke):
    inputs = np.random.RandomState(0).randn(256, 8)
    model = build()
    history = model.fit(inputs, inputs[:, 0], epochs=2, verbose=0)
    smoke.metrics(history.history)
    smoke.checkpoint(
        model, keras.Model.save, lambda path: keras.models.load_model(path, compile=False)
    )


@pytest.mark.gpu_placement
def test_forward(gpu_device):
    with tf.device(gpu_device.tensorflow):
        assert build()(tf.ones((4, 8))).shape == (4, 1)
