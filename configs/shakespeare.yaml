# An LSTM that learns Tiny Shakespeare well, in less time than nanoGPT's CPU recipe takes.
# Measured: 55 s of training on two cores of an Intel Xeon, in fp32; val/loss 1.462 to 1.463 (three seeds).
model:
  class_path: project.tasks.language_model.LanguageModel
  init_args:
    network:
      class_path: project.networks.lstm.LSTM
      init_args:
        width: 256
        embedding: 64
        ngrams: [4099, 4099]
    optimizer:
      class_path: project.optim.Muon
      init_args:
        lr: 0.03
        adam_lr: 0.01
        momentum: 0.93
        weight_decay: 0.05
        iterations: 3
    schedule:
      class_path: project.optim.Schedule
      init_args:
        shape: linear
        warmup: 0.02
        hold: 0.25
data:
  class_path: project.data.text.TinyShakespeare
  init_args:
    split: [0.9, 0.1, 0.0]
    batch_size: 32
    seq_len: 64
    eval_batch_size: 32
trainer:
  precision: auto  # bf16 where the hardware has it; the figures above are in fp32
  max_steps: 1000
validate_every: 500
