"""Version 2 adds plans under CKKS, and inputs that are rounded by edges. Whatever version 1 holds is written in that."""
