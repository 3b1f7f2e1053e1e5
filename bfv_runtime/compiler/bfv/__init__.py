"""What the compiler knows of BFV: its costs, its noise, and the parameters under which a program decrypts."""
