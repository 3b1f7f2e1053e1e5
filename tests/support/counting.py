"""A clear evaluator that counts the operations that it stands for, as an oracle for the counts of the steps."""

from collections import Counter

import numpy as np

from bfv_runtime.backends.clear import ClearEvaluator


class CountingEvaluator(ClearEvaluator):
    def __init__(self, n, t):
        super().__init__(n, t)
        self.counts = Counter()

    def diagonal_products(self, babies, rows, level):
        self.counts["plaintext products"] += sum(map(len, rows))
        return super().diagonal_products(babies, rows, level)

    def combine(self, sources, rows, level):
        self.counts["scalar products"] += int(np.count_nonzero(np.abs(rows.weights) != 1))
        return super().combine(sources, rows, level)

    def square_sums(self, sources, rows, level):
        self.counts.update({"squares": len(sources), "relinearisations": len(rows.biases)})
        return super().square_sums(sources, rows, level)

    def add_plain(self, x, slots):
        self.counts["plaintext additions"] += 1
        return super().add_plain(x, slots)

    def square(self, x):
        self.counts.update(["squares", "relinearisations"])
        return super().square(x)

    def _rotate(self, x, rotation):
        self.counts["rotations"] += rotation != 0
        return super()._rotate(x, rotation)

    def _sum(self, terms):
        self.counts["additions"] += max(len(terms) - 1, 0)
        return super()._sum(terms)
