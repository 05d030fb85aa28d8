"""The command line. `NAME.py` declares a command without JAX, and `run_NAME.py` does its work."""
