FRAMEWORK = "jax"
TRAIN = """
    import jax, jax.numpy as jnp, optax, pytest

    def train(platform, compile=jax.jit, rate=0.1):
        def step(weights, inputs):
            loss = lambda weights: jnp.mean((inputs @ weights) ** 2)
            return optax.apply_updates(weights, -rate * jax.grad(loss)(weights))

        with jax.default_device(jax.devices(platform)[0]):
            step, weights, inputs = compile(step), jnp.ones((64, 64)), jnp.eye(64)
            for _ in range(20):
                weights = step(weights, inputs)
"""


def test_the_built_in_checks(on_card):
    run = on_card("", checks=True)
    assert (run.status, run.report["device"]) == (0, "real")
    assert list(run.outcomes.values()) == ["passed"] * 5
    assert set(run.tests["training"]["operations"]) == {"gpu:0"}


def test_training_passes_on_the_card_and_fails_beside_it(on_card, installed):
    installed("optax")
    run = on_card(f"""{TRAIN}
    pytestmark = pytest.mark.smoke_train(min_steps=20, loss_falls=True)
    def test_compiled(): train("gpu")
    def test_eager(): train("gpu", lambda step: step)
    def test_on_cpu(): train("cpu")
    def test_frozen(): train("gpu", rate=0.0)
    """)
    assert list(run.outcomes.values()) == ["passed"] * 2 + ["failed"] * 2
    assert run.causes == ["cpu-fallback", "weights-unchanged"]


def test_inference_is_placed(on_card):
    run = on_card("""
    import jax, pytest
    @pytest.mark.gpu_placement(min_share=1)
    @pytest.mark.parametrize("platform", ["gpu", "cpu"])
    def test_product(platform):
        matrix = jax.device_put(jax.numpy.ones((256, 256)), jax.devices(platform)[0])
        jax.jit(lambda matrix: matrix @ matrix)(matrix)
    """)
    assert list(run.outcomes.values()) == ["passed", "failed"]
