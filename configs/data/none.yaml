# For a sweep over a given network: it gets no score, and runs on random inputs.
source: null
