# The recipe "cifar10", made small.
model:
  network: {depth: 10, widen: 1}
data: {path: cifar.tar.gz, batch_size: 4}
