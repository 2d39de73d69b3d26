"""Small programs from public bug reports against other NPU and JAX backends, and from the simulator's faults."""
