# The root config of `fewbits sweep`: that of training, and what follows it. docs/configs.md lists every key.
defaults:
  - config
  - floats: defaults
  - analyze: defaults
  - compile: defaults
  - encrypted: defaults
  - _self_
  - optional experiment: null
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

stage: compile  # how far each run goes: train, analyze, compile or encrypted
network: null   # a pretrained or saved network to take, in place of training one
importing: {}   # if that is an ONNX file, the arguments of fb.from_onnx
output_root: sweeps/${experiment_name:}
