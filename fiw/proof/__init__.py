"""Bounds tighter than plain intervals. Floats propose them, and a check with outward rounding accepts them."""
