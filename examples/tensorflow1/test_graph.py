import numpy as np
import pytest
import tensorflow

tf = getattr(tensorflow.compat, "v1", tensorflow)


@pytest.mark.smoke_train(min_steps=10, loss_falls=True)
def test_training():
    with tf.Graph().as_default(), tf.Session() as session:
        inputs = tf.placeholder(tf.float32, [None, 8])
        weights = tf.Variable(tf.zeros([8, 1]))
        loss = tf.reduce_mean(tf.square(tf.matmul(inputs, weights) - inputs[:, :1]))
        step = tf.train.GradientDescentOptimizer(0.1).minimize(loss)
        session.run(tf.global_variables_initializer())
        for _ in range(10):
            session.run(step, {inputs: np.random.RandomState(0).randn(32, 8)})
