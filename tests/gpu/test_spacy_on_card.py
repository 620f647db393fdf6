FRAMEWORK = "spacy"
TRAIN = """
    import pytest, spacy
    from spacy.training import Example

    def train():
        nlp = spacy.blank("en")
        nlp.add_pipe("tagger")
        examples = [Example.from_dict(nlp.make_doc("dogs bark"), {"tags": ["NOUN", "VERB"]})]
        optimizer = nlp.initialize(lambda: examples)
        for _ in range(10):
            nlp.update(examples, sgd=optimizer)
        return nlp
"""


def test_the_built_in_checks(on_card):
    run = on_card("", checks=True)
    assert (run.status, run.report["device"]) == (0, "real")
    assert list(run.outcomes.values()) == ["passed"] * 5
    assert set(run.tests["training"]["operations"]) == {"gpu:0"}


def test_training_passes_on_the_card_and_fails_beside_it(on_card):
    run = on_card(f"""{TRAIN}
    pytestmark = pytest.mark.smoke_train(min_steps=10)
    def test_on_gpu(): spacy.require_gpu(); train()
    def test_on_cpu(): spacy.require_cpu(); train()
    def test_array_in_meta(tmp_path):
        import cupy
        spacy.require_gpu()
        nlp = train()
        nlp.meta["loss"] = cupy.ones(2).sum()
        nlp.to_disk(tmp_path)
    """)
    assert run.outcomes["test_on_gpu"] == "passed"
    assert run.causes == ["cpu-fallback", "not-serializable"]
