# The recipe "npz_regressor", made small.
model:
  network: {width: 8}
data: {path: values.npz, batch_size: 8}
