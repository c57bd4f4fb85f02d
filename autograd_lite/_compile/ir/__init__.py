"""Writing LLVM IR: the builder, and the code of each elementwise operation."""
