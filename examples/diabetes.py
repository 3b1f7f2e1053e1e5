"""From a float regression to an encrypted prediction. The data is scikit-learn's diabetes set.

python examples/diabetes.py
"""

import torch
from sklearn.datasets import load_diabetes
from torch import nn

import fewbits as fb

data = fb.load_data(load_diabetes(return_X_y=True, scaled=False), task="regression", validation=0.2)
mean, std = data.train.x.mean(axis=0), data.train.x.std(axis=0)


class Progression(nn.Module):
    """It has a square for its activation, so it needs no conversion."""

    def __init__(self) -> None:
        super().__init__()
        self.hidden, self.out = nn.Linear(10, 4), nn.Linear(4, 1)
        self.centre, self.spread = float(data.train.y.mean()), float(data.train.y.std())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        standardised: torch.Tensor = self.out((self.hidden(x) + 2) ** 2 / 4 - 1)
        return standardised * self.spread + self.centre


# The float model, trained as usual on standardised features.
train_x, test_x = (torch.tensor((split.x - mean) / std).float() for split in (data.train, data.test))
torch.manual_seed(0)
model = Progression()
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=1.0)
for _ in range(200):
    optimizer.zero_grad()
    nn.functional.mse_loss(model(train_x)[:, 0], torch.tensor(data.train.y).float()).backward()
    optimizer.step()
float_rmse = nn.functional.mse_loss(model(test_x)[:, 0], torch.tensor(data.test.y).float()).sqrt().item()

# No more training: the weights are rounded to 6 bits, and each feature gets a range of its own.
ranges = data.train.x.min(axis=0), data.train.x.max(axis=0)
net = fb.from_torch(
    model, (10,), ranges, input_bits=6, weight_bits=6, mean=mean, std=std, out_of_range="clip", sample=data.train.x
)
rmse = fb.measure(net, data.test)["rmse"]
print(f"test RMSE: float {float_rmse:.2f}, integer {rmse:.2f} at {net.proven_range.bits} proven bits")

plan = fb.compile(net)
client = fb.Client(plan.client_spec)
server = fb.Server(plan, client.evaluation_keys())
x = client.quantize(data.test.x[:1])
logits = client.decrypt(server.run(client.encrypt(x)))
assert (logits == net(x)).all()
print(f"the encrypted patient's progression is {client.dequantize(logits).item():.0f} (measured: {data.test.y[0]:.0f})")
