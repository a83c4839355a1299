# The recipe "deep_mlp", made small.
model:
  network: {width: 16}
data: {samples: 30, features: 4, held_out: 9, batch_size: 8}
