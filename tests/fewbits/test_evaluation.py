from dataclasses import replace

from oracle import naive_logits

import fewbits as fb
from bfv_runtime.client.ciphers import SealCipher
from fewbits.evaluation import evaluate, random_inputs
from fiw.graph import chain
from fiw.layers import Dense, Square
from fiw.processing import InputSpec

NET = fb.Network(InputSpec(shape=(2,), range=(0, 3)), chain([Dense([[1, -1]], [1]), Square()]))


def test_each_response_has_its_noise_measured_once(monkeypatch):
    measure, found = SealCipher.noise_budget_bits, []

    def counted(*arguments):
        found.append(measure(*arguments))
        return found[-1]

    monkeypatch.setattr(SealCipher, "noise_budget_bits", counted)
    plan, x = fb.compile(NET), random_inputs(NET, 3)
    done = evaluate(NET, x, None, lambda: plan, "native", workers=1)
    assert done.logits.tolist() == naive_logits(NET, x)
    assert len(found) == len(x) * len(plan.params.moduli) * plan.client_spec.packing.response_ciphertexts
    assert done.record.least_budget_bits == min(found)


def test_the_budget_that_decrypt_found_is_that_of_a_fresh_measurement():
    plan = fb.compile(NET)
    client = fb.Client(plan.client_spec)
    response = fb.Server(plan, client.evaluation_keys()).run(client.encrypt(random_inputs(NET, 2)))
    client.decrypt(response)
    assert client.noise_budget_bits(response) == client.noise_budget_bits(replace(response))
