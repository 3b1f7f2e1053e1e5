"""The client of a service. It needs no extra."""
