"""Networks over the reals: what importing and training give, and what the approximate route runs."""
