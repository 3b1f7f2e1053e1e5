"""The width report: what a network's widths are, what they cost under encryption, and what to change."""
