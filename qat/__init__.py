"""Data, models, training and import. The product of all of them is an integer network."""
