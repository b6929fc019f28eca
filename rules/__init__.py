"""What the producers decide, as pure Python. The kernels dispatch by these rules, and the verdicts cite them."""
