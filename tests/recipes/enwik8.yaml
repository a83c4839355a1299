# The recipe "enwik8", made small.
model:
  network: {width: 16, layers: 1, heads: 2, dropout: 0.1, ngrams: [31, 64]}
  sample_length: 10
data: {path: corpus.txt, batch_size: 4, seq_len: 8}
