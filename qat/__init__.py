"""Data, models, training and import. The product of all of them is an integer network."""

import fewbits_base  # noqa: F401 (it makes the old import paths work)
