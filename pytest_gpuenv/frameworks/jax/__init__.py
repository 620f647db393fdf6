"""The JAX adapter. Only `adapter` can be imported without importing JAX."""
