# The recipe "resnet_throughput", made small.
model:
  network:
    settings:
      embedding_size: 4
      hidden_sizes: [8, 8]
      depths: [1, 1]
data: {samples: 16, size: 16, batch_size: 4}
