"""A MoE expert matmul on the GPU that reports its dispatch decisions."""
