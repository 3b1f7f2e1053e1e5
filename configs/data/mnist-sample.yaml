# The 6,000 + 1,000 digits that come with fewbits.
source: mnist
root: ${package_dir:fewbits}/sample
download: false
validation: 0.1   # the share of the training split that is held out
seed: 0           # of that split
