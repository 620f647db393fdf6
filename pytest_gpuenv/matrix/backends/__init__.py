"""The places where a cell can be built and run. `host.py` chooses one."""
