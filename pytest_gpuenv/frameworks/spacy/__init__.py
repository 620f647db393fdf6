"""The adapter for spaCy and thinc. Only `adapter` can be imported without importing them."""
