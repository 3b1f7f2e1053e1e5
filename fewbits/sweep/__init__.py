"""Sweeps: a grid of runs from Hydra configs, a record of each, and tables and plots of those records."""
