"""From a Keras model, through ONNX, to an encrypted prediction. With KERAS_BACKEND=torch, it needs no TensorFlow."""

from keras import Sequential, layers, ops

import fewbits as fb

model = Sequential([layers.Conv2D(6, 5, 2, activation=ops.square), layers.Flatten(), layers.Dense(10, "softmax")])
model.compile("adam", "sparse_categorical_crossentropy")
model.fit((x := (digits := fb.sample_mnist().train).x.reshape(-1, 28, 28, 1)) / 255, digits.y, verbose=0)
model.export("digits.onnx", format="onnx", verbose=False)
net = fb.from_onnx("digits.onnx", input_range=(0, 255), std=255, input_bits=6, weight_bits=7, sample=x[:500])
client = fb.Client((plan := fb.compile(net)).client_spec)
print(client.decrypt(fb.Server(plan, client.evaluation_keys()).run(client.encrypt(net.quantize(x[:3])))).argmax(1))
