"""Really running a function, while its operations wait to run together."""
