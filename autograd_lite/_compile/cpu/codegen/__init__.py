"""Generating LLVM IR: a small builder, and one generator per kind of kernel."""
