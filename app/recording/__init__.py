"""`moetrace record`: runs a command, and keeps its output and its trace in one folder. Needs no polars."""
