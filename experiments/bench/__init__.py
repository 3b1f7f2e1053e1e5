"""The benchmark that benchmark.py runs. The peers' environments import this file, so it imports nothing."""
