"""The files in a run's folder. Naming them loads no PyTorch."""

NETWORK_FILE = "network.fbn"
CHECKPOINT_FILE = "checkpoint.safetensors"
