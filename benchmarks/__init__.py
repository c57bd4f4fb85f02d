"""Races training steps against PyTorch and JAX: `python run.py benchmark --help`."""
