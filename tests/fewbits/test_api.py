import subprocess
import sys

import pytest
import torch
from oracle import naive_logits

import fewbits as fb


@pytest.mark.parametrize("goal", ["latency", "throughput"])
def test_from_a_module_to_decrypted_logits(goal, tmp_path):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 3), fb.Square(), torch.nn.Flatten(), torch.nn.Linear(18, 4))
    for parameter in module.parameters():
        parameter.data = torch.randint(-1, 2, parameter.shape).float()
    images = torch.randint(0, 4, (3, 1, 5, 5), dtype=torch.uint8)
    fb.from_torch(module, input_shape=(1, 5, 5), input_range=(0, 3)).save(tmp_path / "net")
    net = fb.load(tmp_path / "net")
    x = net.quantize(images.numpy())

    plan = fb.compile(net, goal=goal)
    client = fb.Client(plan.client_spec)
    server = fb.Server(plan, client.evaluation_keys(), backend="native", workers=1)
    logits = client.decrypt(server.run(client.encrypt(x)))

    assert logits.tolist() == net(x).tolist() == module(images.float()).tolist() == net.dequantize(logits).tolist()
    report = fb.analyze(net, x)
    assert report.observed_bits <= report.proven_bits == fb.analyze(net).proven_bits


@pytest.mark.parametrize("name", ["hcnn-mnist-2bit", "lola-mnist-2bit"])
def test_a_real_digit_decrypts_to_what_naive_loops_give(name):
    net = fb.pretrained(name)
    plan = fb.compile(net)
    client = fb.Client(plan.client_spec)
    x = client.quantize(fb.sample_mnist().test.x[:1])
    response = fb.Server(plan, client.evaluation_keys()).run(client.encrypt(x))
    assert client.decrypt(response).tolist() == naive_logits(net, x)
    assert client.noise_budget_bits(response) >= plan.predicted_budget_bits > 0


def test_client_server_and_command_line_load_no_torch():
    script = """
import sys
from fewbits.cli.main import main
assert main(["eval", "hcnn-mnist-2bit", "-n", "1"]) == 0
assert not {"torch", "brevitas", "hydra"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_every_error_is_a_fewbits_error():
    errors = [getattr(fb, name) for name in fb.__all__ if name.endswith("Error")]
    assert len(errors) > 5
    assert all(issubclass(error, fb.FewbitsError) for error in errors)
    with pytest.raises(fb.FewbitsError, match=r"pick one of .*lola-mnist-2bit"):
        fb.pretrained("lola")
