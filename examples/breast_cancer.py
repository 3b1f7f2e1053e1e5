"""From a CSV file and a float classifier to an encrypted diagnosis. The data is scikit-learn's breast cancer set.

python examples/breast_cancer.py
"""

import csv
import tempfile
from pathlib import Path

import torch
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import roc_auc_score
from torch import nn

import fewbits as fb

source = load_breast_cancer()
with tempfile.TemporaryDirectory() as folder:
    table = Path(folder, "patients.csv")
    with table.open("w", newline="") as file:
        rows = ([*row, source.target_names[label]] for row, label in zip(source.data, source.target, strict=True))
        csv.writer(file).writerows([[*source.feature_names, "diagnosis"], *rows])
    data = fb.load_data(table, label="diagnosis", class_names=["benign", "malignant"], validation=0.2)

# The float model, trained as usual on standardised features.
mean, std = data.train.x.mean(axis=0), data.train.x.std(axis=0)
train_x, test_x = (torch.tensor((split.x - mean) / std).float() for split in (data.train, data.test))
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(30, 16), nn.ReLU(), nn.Linear(16, 1))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0.5)
for _ in range(100):
    optimizer.zero_grad()
    nn.functional.binary_cross_entropy_with_logits(model(train_x)[:, 0], torch.tensor(data.train.y).float()).backward()
    optimizer.step()
float_auc = roc_auc_score(data.test.y, model(test_x).detach())

# A square in place of ReLU, then fine-tuning at 4 bits with the float model as the teacher.
net = fb.train(fb.convert(model), data, mean=mean, std=std, weight_bits=4, input_bits=5, epochs=40, teacher=model)
auc = fb.measure(net, data.test)["auc"]
print(f"test AUC: float {float_auc:.4f}, integer {auc:.4f} at {net.proven_range.bits} proven bits")

plan = fb.compile(net)
client = fb.Client(plan.client_spec)
server = fb.Server(plan, client.evaluation_keys())
x = client.quantize(data.test.x[:1])
logits = client.decrypt(server.run(client.encrypt(x)))
assert (logits == net(x)).all()
chance = torch.tensor(client.dequantize(logits)).sigmoid().item()
print(f"the encrypted patient's tumour is malignant with probability {chance:.3f} (its label: {data.test.y[0]})")
