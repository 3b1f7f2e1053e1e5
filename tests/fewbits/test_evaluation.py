import json
from dataclasses import replace

import numpy as np
import pytest
from oracle import naive_logits
from samples import DATA, PETS, sample

import fewbits as fb
from fewbits.eval_record import resume_record, save_record
from fewbits.evaluation import EngineFactory, evaluate, random_inputs
from fiw.graph import chain
from fiw.layers import Dense, Square
from fiw.processing import InputSpec

NET = fb.Network(InputSpec(shape=(2,), range=(0, 3)), chain([Dense([[1, -1]], [1]), Square()]))
VERSION_1 = DATA / "eval-record-v1.json"


def test_a_run_records_the_least_budget_of_its_responses(monkeypatch):
    decrypt, budgets = fb.Client.decrypt, []

    def measuring(client, response):
        budgets.append(client.noise_budget_bits(replace(response)))
        return decrypt(client, response)

    monkeypatch.setattr(fb.Client, "decrypt", measuring)
    plan, x = fb.compile(NET), random_inputs(NET, 3)
    done = evaluate(NET, x, None, lambda: plan, EngineFactory())
    assert done.logits.tolist() == naive_logits(NET, x)
    assert done.record.least_budget_bits == min(budgets) >= plan.predicted_budget_bits


def test_a_record_of_version_1_is_written_as_it_was_and_its_run_goes_on(tmp_path):
    save_record(path := tmp_path / "run.json", resume_record(VERSION_1, {"inputs": 3}))
    assert path.read_bytes() == VERSION_1.read_bytes()
    x = np.array([[3, 0, 1, 2], [0, 3, 0, 0], [1, 1, 0, 3]])
    done = evaluate(PETS, x, None, lambda: fb.load_plan(sample("plan")), EngineFactory(), path)
    assert (done.earlier, done.record.exact, done.logits.tolist()) == (2, 3, naive_logits(PETS, x))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "upgrade fewbits"),
        ({"exact": -1}, "exact"),
        ({"exact": 4}, "differs in its length"),
        ({"seconds": {"server": "long"}}, "seconds"),
    ],
)
def test_an_edited_record_is_refused(tmp_path, change, message):
    (path := tmp_path / "run.json").write_text(json.dumps(json.loads(VERSION_1.read_text()) | change))
    with pytest.raises(fb.FileError, match=message):
        resume_record(path, {"inputs": 3})


def test_the_score_of_a_run_comes_from_the_exact_logits():
    net = fb.Network(InputSpec((1,), (0, 3)), chain([Dense([[1], [1]], np.array([2**60, 2**60 + 1], dtype=object))]))
    done = evaluate(net, np.array([[1]]), np.array([1]), lambda: fb.compile(net), EngineFactory("clear"))
    assert done.record.score == "accuracy 100.00%"


def test_the_budget_that_decrypt_found_is_that_of_a_fresh_measurement():
    plan = fb.compile(NET)
    client = fb.Client(plan.client_spec)
    response = fb.Server(plan, client.evaluation_keys()).run(client.encrypt(random_inputs(NET, 2)))
    client.decrypt(response)
    assert client.noise_budget_bits(response) == client.noise_budget_bits(replace(response))
