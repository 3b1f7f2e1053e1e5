# @package _global_
# CryptoNets with its linear layers collapsed, as in LoLa by Brutzkus et al. Padding is (top, bottom, left, right).

model:
  name: lola-mnist
  layers:
    - {type: conv, maps: 5, kernel: 5, stride: 2, padding: [0, 1, 0, 1]}
    - {type: square}
    - {type: flatten}
    - {type: dense, features: 100}
    - {type: square}
    - {type: dense}

quant:
  input_bits: 2
  centred_input: false

train:
  epochs: 12
  shift: 1
