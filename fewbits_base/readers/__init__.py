"""Read tables, images and arrays from files. Nothing here knows of data sets, or imports PyTorch."""
