# @package _global_
# Starts from: fewbits train recipe=resnet20-cifar-rough output_dir=resnet20-cifar-rough
# It begins with every weight in the middle of its step, so few of them flip, and the batch norms can adapt to the rest.
defaults:
  - resnet20-cifar-rough

data: {validation: 0.04}
train:
  init: resnet20-cifar-rough
  teacher: resnet20-cifar-float
  epochs: 5
  lr: 0.0007
  settle: 10.0
  shift: 2
  best_by: loss
