"""Version 2 adds plans under CKKS, inputs with edges, and small messages. What version 1 holds is written in that."""
