"""The network in the forms that the methods take: stages, their fusions, or one convolution. It knows no scheme."""
