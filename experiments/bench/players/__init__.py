"""What runs in the contenders' processes. Each module is a script that answers as protocol.py describes."""
