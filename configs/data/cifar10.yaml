source: cifar10
root: null        # the folder that holds the files; null is ~/.cache/fewbits/data
download: true    # fetch the files into the root if they are missing
validation: 0.1   # the share of the training split that is held out
seed: 0           # of that split
