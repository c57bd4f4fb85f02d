"""State dicts, and their safetensors files. docs/checkpoints.md gives the format."""
