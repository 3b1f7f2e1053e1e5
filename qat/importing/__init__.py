"""Users' own models, from PyTorch, ONNX and scikit-learn."""
