# The recipe "cifar10_fast", made small.
model:
  network: {width: 2}
data: {path: cifar.tar.gz, batch_size: 4}
