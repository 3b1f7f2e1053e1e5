"""The bytes of SEAL's and Pyfhel's objects, to our arrays of residues and back."""
