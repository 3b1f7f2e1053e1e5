# @package _global_
# The papers' packings against the automatic plan, on a pretrained network. Trains and downloads nothing.
defaults:
  - override /data: mnist-sample

network: lola-mnist-2bit
stage: encrypted
encrypted: {count: 3}

hydra:
  sweeper:
    params:
      compile.method: auto,halevi-shoup,orion-square,orion-hybrid,hyphen
