# The recipe "languini", made small.
model:
  network: {width: 8, layers: 1, heads: 2, dropout: 0.1, ngrams: [64]}
  sample_length: 10
data: {path: books_16384, batch_size: 4, seq_len: 8, eval_batch_size: 3}
