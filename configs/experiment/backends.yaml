# @package _global_
# The native core against stock SEAL, in two rings, on pretrained networks. Trains and downloads nothing.
defaults:
  - override /data: mnist-sample

stage: encrypted
encrypted: {count: 3}

hydra:
  sweeper:
    params:
      network: hcnn-mnist-2bit,lola-mnist-2bit
      compile.n: 8192,16384
      encrypted.backend: native,seal
