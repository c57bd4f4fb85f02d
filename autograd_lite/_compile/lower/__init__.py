"""From a `Program` to fused kernels over strided buffers. Nothing here knows a processor."""
