"""Facts, exceptions and stopped processes in; findings out."""
