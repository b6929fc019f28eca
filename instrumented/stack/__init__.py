"""A stack of MoE layers with random weights, and the requests that `moetrace run` puts through it."""
