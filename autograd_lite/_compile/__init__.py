"""The compiler: record, guard, simplify, lower, fuse, schedule, generate, run.

docs/architecture.md follows one training step through these passes.
"""
