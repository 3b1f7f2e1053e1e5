# @package _global_
# LoLa's smaller MNIST network, with one square. Padding is (top, bottom, left, right).

model:
  name: lola-small
  layers:
    - {type: conv, maps: 5, kernel: 5, stride: 2, padding: [0, 1, 0, 1]}
    - {type: square}
    - {type: flatten}
    - {type: dense}

quant:
  input_bits: 2
  centred_input: false

train:
  epochs: 12
  shift: 1
