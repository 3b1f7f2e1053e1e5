"""A plan as an HTTP service. It needs the `serve` extra."""
