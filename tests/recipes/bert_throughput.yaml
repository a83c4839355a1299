# The recipe "bert_throughput", made small.
model:
  network:
    settings: {hidden_size: 16, num_hidden_layers: 1, num_attention_heads: 2, intermediate_size: 16, vocab_size: 50}
data: {samples: 14, seq_len: 8, vocabulary: 50, batch_size: 4}
