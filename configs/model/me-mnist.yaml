# @package _global_
# The ME model of Xuanyuan et al.

model:
  name: me-mnist
  layers:
    - {type: conv, maps: 5, kernel: 3, padding: 1}
    - {type: square}
    - {type: pool, kernel: 3, stride: 2, padding: 1}
    - {type: conv, maps: 50, kernel: 3}
    - {type: pool, kernel: 3, stride: 2}
    - {type: flatten}
    - {type: dense, features: 32}
    - {type: square}
    - {type: dense}

quant:
  input_bits: 2
  centred_input: false

train:
  epochs: 12
  shift: 1
