"""`save` and `load`: nested state in a safetensors file. docs/checkpoints.md gives the format."""

from autograd_lite._checkpoint.state import get_rng_state, load, save, set_rng_state

__all__ = ["get_rng_state", "load", "save", "set_rng_state"]
