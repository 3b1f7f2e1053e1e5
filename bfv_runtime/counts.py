"""Count a plan's operations, by running it on clear slots."""

import numpy as np

from bfv_runtime.backends.clear import ClearEvaluator
from bfv_runtime.interpreter import Interpreter
from bfv_runtime.messages import Instance
from bfv_runtime.plan import Plan


def operation_counts(plan: Plan) -> dict[str, int]:
    """The operations on ciphertexts that one batch takes under one plaintext modulus."""
    n, t = plan.params.n, plan.params.moduli[-1]
    evaluator = ClearEvaluator(n, t)
    zeros = np.broadcast_to(np.uint64(0), (plan.client_spec.packing.request_ciphertexts, 1, 1, n))
    Interpreter(plan, evaluator, t).run(Instance(batch=0, modulus=0, count=1, tiles=[zeros]))
    return dict(sorted((+evaluator.counts).items()))
