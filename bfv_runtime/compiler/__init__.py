"""From an integer network to a plan, one pass per file. `compile.py` calls them in order."""
