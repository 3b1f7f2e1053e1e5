"""A client whose keys live in Pyfhel has a digit classified by the native server. It needs the pyfhel extra.

python examples/pyfhel_client.py
"""

from Pyfhel import Pyfhel

import fewbits as fb
from bfv_runtime.client.pyfhel import pyfhel_client, pyfhel_context

net = fb.pretrained("lola-mnist-2bit")
plan = fb.compile(net)
spec = plan.client_spec  # all that the client is told

# The client. Pyfhel makes the keys, encrypts and decrypts.
he = Pyfhel()
he.contextGen(**pyfhel_context(spec))
he.keyGen()
client = pyfhel_client(spec, he)
digits = fb.sample_mnist().test
x = client.quantize(digits.x[:1])
keys, request = client.evaluation_keys(), client.encrypt(x)

# The server, which needs no Pyfhel.
server = fb.Server(plan, keys, backend="native")
response = server.run(request)

# The client again. It refuses a response with no noise budget, or with a logit outside the proven range.
logits = client.decrypt(response)
assert (logits == net(x)).all()
print(f"the digit is {logits.argmax()}, with {client.noise_budget_bits(response)} bits of noise budget left")
