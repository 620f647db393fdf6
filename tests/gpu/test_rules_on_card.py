"""The simulator's tables of rules, on a card. A failure here is a wrong rule."""

import pytest
from support.rules import program_for


@pytest.mark.parametrize("framework", ["torch", "cupy", "tensorflow"])
def test_a_card_follows_them(card, installed, project, framework):
    installed(framework)
    project.write(program_for(framework))
    assert project.pytest("--tb=short").status == 0
