# @package _global_
# The three-layer perceptron that Ebel et al. use to measure Orion.

model:
  name: mlp-mnist
  layers:
    - {type: flatten}
    - {type: dense, features: 128}
    - {type: square}
    - {type: dense, features: 128}
    - {type: square}
    - {type: dense}

quant:
  input_bits: 2
  centred_input: false

train:
  epochs: 12
  shift: 1
