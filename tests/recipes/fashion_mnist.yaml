# The recipe "fashion_mnist", made small.
model:
  network: {width: 4}
data: {path: idx, batch_size: 8}
