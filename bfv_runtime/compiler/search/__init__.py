"""The search over rings, programs and parameters for the cheapest plan within the user's limits."""
