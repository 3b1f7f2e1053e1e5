"""A plan as an HTTP service. Clients share `protocol`, `errors` and `tokens`, which need no extra."""
