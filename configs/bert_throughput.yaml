# A speed test: BERT-base from Hugging Face's config, on random tokens. Needs the extra `hf`.
# Measured: 2 min of training on two cores of an AMD EPYC; 1.6 samples a second.
model:
  class_path: project.tasks.own_loss.OwnLoss
  init_args:
    network:
      class_path: project.networks.hugging_face.HuggingFace
      init_args:
        model_type: bert
        head: SequenceClassification
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 0.001
        fused: true
data:
  class_path: project.data.model_inputs.RandomTokens
  init_args:
    samples: 160
    seq_len: 128
    batch_size: 8
trainer:
  precision: auto  # bf16 where the hardware has it; the figures above are in fp32
  max_epochs: 1
  log_every_n_steps: 5
