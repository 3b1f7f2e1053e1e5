"""Compile an integer network to a plan, and run the plan under BFV."""
