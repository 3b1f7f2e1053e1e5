"""What is CKKS's own in the compiler: layouts whose tables repeat, the tables, levels, keys and the error model."""
