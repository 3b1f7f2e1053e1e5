"""From networks over the reals to integer ones. Needs no PyTorch."""
