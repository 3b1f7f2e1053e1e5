"""Float and quantisation-aware training."""
