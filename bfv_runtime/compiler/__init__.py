"""From an integer network to a plan. compile.py is the entry, and search/planner.py has the order of the search."""
