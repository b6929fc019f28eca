"""Files to polars frames, one module a format, with no judgement."""
