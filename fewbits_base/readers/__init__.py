"""Read tables, images and arrays, from files or from memory. Nothing here knows of networks, or imports PyTorch."""
