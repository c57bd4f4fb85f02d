"""`Tensor`, and the one `apply` through which every operation passes."""
