"""The cost model: what a pass takes, and the fit of that to measured times. It knows nothing of inputs or flags."""
