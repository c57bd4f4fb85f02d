"""Large eager operations as generated kernels, or as NumPy calls on all threads."""
