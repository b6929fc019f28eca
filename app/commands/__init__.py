"""One module a command: `add_arguments(parser)` and `run(args)`, which imports what it needs and returns the status."""
