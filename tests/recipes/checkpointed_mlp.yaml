# The recipe "checkpointed_mlp", made small.
model:
  network: {width: 16, blocks: 2}
data: {samples: 70, features: 8, batch_size: 4}
