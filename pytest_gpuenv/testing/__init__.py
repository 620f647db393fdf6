"""The pytest side: markers, fixtures, built-in checks, the worker and its supervisor."""
