"""The TensorFlow adapter. Only `adapter` can be imported without importing TensorFlow."""
