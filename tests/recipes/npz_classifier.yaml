# The recipe "npz_classifier", made small.
model:
  network: {width: 8}
data: {path: labels.npz, batch_size: 8}
