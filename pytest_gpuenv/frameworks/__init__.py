"""One adapter for each framework. Nothing else in the package imports a framework."""
