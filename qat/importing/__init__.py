"""Users' own models, from PyTorch and from ONNX."""
