"""From kernels to machine code for a processor: tiles, loop nests, schedule and memory plan."""
