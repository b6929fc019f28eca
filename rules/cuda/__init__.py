"""What the CUDA backends decide for an expert matmul: ladders, ceilings and graphs."""
