# The recipe "shakespeare", made small.
model:
  network: {width: 12, embedding: 6, layers: 2, dropout: 0.1, ngrams: [11, 13]}
  sample_length: 10
data: {path: corpus.txt, batch_size: 4, seq_len: 8}
