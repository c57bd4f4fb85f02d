"""The recorded graph, its backward pass, and `Program`, a recorded list of primitives."""
