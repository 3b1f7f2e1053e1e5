# The root config of `fewbits train`. docs/configs.md explains every setting.
defaults:
  - quant: defaults
  - train: defaults
  - data: mnist
  - model: hcnn-mnist
  - _self_
  - optional recipe: null

output_root: outputs  # each run gets a folder in here, named after its settings
output_dir: null      # or this folder

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${output_root}
    subdir: .
  job_logging:
    version: 1
    disable_existing_loggers: false
