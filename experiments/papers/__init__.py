"""The papers' tables and figures, measured anew. experiments/reproduce.py runs them.

Each paper has a module with a `measure` function, which gives what results/papers/ holds. `pages/` turns that into the
tables and pictures of results/papers/.
"""
