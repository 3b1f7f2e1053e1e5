"""The integer network, and all that can be said about how wide its values get."""

import fewbits_base  # noqa: F401 (it makes the old import paths work)
