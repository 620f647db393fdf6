"""Will this project train on that GPU, and if not, why?

PYTEST_DONT_REWRITE: the worker imports this package before it starts pytest.
"""

__version__ = "0.1.0"
