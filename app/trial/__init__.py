"""`moetrace trial`: runs a command under several sets of flags, and records each run. Needs no polars."""
