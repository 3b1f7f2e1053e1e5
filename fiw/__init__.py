"""The integer network, and all that can be said about how wide its values get."""
