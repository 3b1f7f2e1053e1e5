"""Data sets, as raw arrays. Reading the built-in ones needs no PyTorch."""
