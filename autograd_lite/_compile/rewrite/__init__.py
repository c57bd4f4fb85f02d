"""Passes from `Program` to `Program`."""
