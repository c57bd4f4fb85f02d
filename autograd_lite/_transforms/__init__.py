"""Functions of functions: grad, jvp, vmap and the rest."""
