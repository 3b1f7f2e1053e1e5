"""From an ordinary CNN with ReLU and max pooling to an encrypted prediction, on Fashion-MNIST.

python examples/fashion_cnn.py [DATA_ROOT]
"""

import sys

import torch
from torch import nn

import fewbits as fb

data = fb.load_data("fashion-mnist", root=sys.argv[1] if len(sys.argv) > 1 else None)

# The float model, trained as usual.
torch.manual_seed(0)
model = nn.Sequential(
    *(nn.Conv2d(1, 8, 5), nn.ReLU(), nn.MaxPool2d(2)),
    *(nn.Conv2d(8, 16, 3), nn.ReLU(), nn.MaxPool2d(2)),
    *(nn.Flatten(), nn.Linear(400, 10)),
)
images, labels = torch.tensor(data.train.x) / 255, torch.tensor(data.train.y)
batches = [batch for _ in range(5) for batch in torch.randperm(len(labels)).split(128)]
optimizer = torch.optim.Adam(model.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.01, total_steps=len(batches))
for batch in batches:
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
    optimizer.step()
    schedule.step()
with torch.no_grad():
    float_accuracy = (model(torch.tensor(data.test.x) / 255).argmax(1).numpy() == data.test.y).mean()

# Squares and sum pools in place of ReLU and max pooling, then fine-tuning at 4 bits.
net = fb.train(fb.convert(model), data, weight_bits=4, input_bits=4, epochs=6, batch_size=128)
accuracy = fb.measure(net, data.test)["accuracy"]
print(f"test accuracy: float {float_accuracy:.2%}, integer {accuracy:.2%} at {net.proven_range.bits} proven bits")

plan = fb.compile(net)
client = fb.Client(plan.client_spec)
server = fb.Server(plan, client.evaluation_keys())
x = client.quantize(data.test.x[:1])
logits = client.decrypt(server.run(client.encrypt(x)))
assert (logits == net(x)).all()
names = data.class_names or ()
print(f"the encrypted image is: {names[logits.argmax()]} (its label: {names[data.test.y[0]]})")
