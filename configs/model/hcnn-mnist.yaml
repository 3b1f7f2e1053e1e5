# @package _global_
# HCNN for MNIST, by Badawi et al., as Legiest et al. quantise it.

model:
  name: hcnn-mnist
  layers:
    - {type: conv, maps: 5, kernel: 5, stride: 2}
    - {type: square}
    - {type: conv, maps: 50, kernel: 5, stride: 2}
    - {type: square}
    - {type: flatten}
    - {type: dense}

quant:
  input_bits: 2
  centred_input: false

train:
  epochs: 12
  shift: 1
