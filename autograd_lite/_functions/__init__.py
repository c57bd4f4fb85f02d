"""What `ag` has beyond NumPy: activations, convolution and pooling, and random numbers."""
