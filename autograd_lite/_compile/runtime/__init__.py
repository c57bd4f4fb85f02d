"""Running a plan: executables, the thread and buffer pools, the disk cache and the profiler."""
