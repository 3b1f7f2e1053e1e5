"""Version 2 adds plans under CKKS, and inputs with edges. Whatever version 1 holds is still written in that."""
