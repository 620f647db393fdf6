FRAMEWORK = "tensorflow"
FIT = """
    import numpy as np, pytest, tensorflow as tf
    pytestmark = pytest.mark.smoke_train(min_steps=10)

    def fit():
        layers, inputs = tf.keras.layers, np.random.RandomState(0).randn(128, 8)
        model = tf.keras.models.Sequential([layers.Dense(16, input_shape=(8,)), layers.Dense(1)])
        model.compile("adam", "mse")  # Keras 3 turns XLA on when it sees a GPU.
        model.fit(inputs, inputs[:, 0], batch_size=8, epochs=1, verbose=0)
"""


def test_the_built_in_checks(on_card):
    run = on_card("", checks=True)
    assert (run.status, run.report["device"]) == (0, "real")
    assert list(run.outcomes.values()) == ["passed"] * 5


def test_fit_passes_on_the_card_and_fails_beside_it(on_card):
    run = on_card(f"""{FIT}
    def test_default(): fit()
    def test_on_cpu():
        with tf.device("/cpu:0"): fit()
    """)
    assert (list(run.outcomes.values()), run.causes) == (["passed", "failed"], ["cpu-fallback"])
    assert "gpu:0" in run.tests["test_default"]["weights"]


def test_a_session_passes_on_the_card_and_fails_beside_it(on_card):
    run = on_card("""
    import pytest, tensorflow
    tf = getattr(tensorflow.compat, "v1", tensorflow)

    @pytest.mark.gpu_placement
    @pytest.mark.parametrize("device", ["/gpu:0", "/cpu:0"])
    def test_it(device):
        with tf.Graph().as_default(), tf.device(device), tf.Session() as session:
            matrix = tf.placeholder(tf.float32, [1, 1])
            session.run(tf.matmul(matrix, matrix), {matrix: [[2]]})
    """)
    assert (list(run.outcomes.values()), run.causes) == (["passed", "failed"], ["cpu-fallback"])


def test_a_hidden_card(on_card, project):
    project.env["CUDA_VISIBLE_DEVICES"] = ""
    assert on_card("", checks=True).causes == ["gpu-hidden"]
