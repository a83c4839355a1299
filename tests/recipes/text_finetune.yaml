# The recipe "text_finetune", made small.
model:
  network: {pretrained: tiny_gpt}
  sample_length: 10
data: {path: corpus.txt, batch_size: 4, seq_len: 8}
trainer: {precision: 32-true}
