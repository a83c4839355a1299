# An LSTM that carries its state along the tapes, on your own text: add --data.path FILE_OR_FOLDER.
# Measured: 56 s of training on two cores of an AMD EPYC; val/bpb 2.11 on Tiny Shakespeare.
model:
  class_path: project.tasks.language_model.LanguageModel
  init_args:
    network:
      class_path: project.networks.lstm.LSTM
      init_args:
        width: 256
        embedding: 64
    optimizer:
      class_path: project.optim.Muon
      init_args:
        lr: 0.04
        adam_lr: 0.015
        momentum: 0.85
        weight_decay: 0.03
        iterations: 4
    schedule:
      class_path: project.optim.Schedule
      init_args:
        shape: linear
        warmup: 0.02
        hold: 0.2
data:
  class_path: project.data.text.Text
  init_args:
    batch_size: 64
    seq_len: 32
    eval_batch_size: 32
trainer:
  precision: auto  # bf16 where the hardware has it; the figures above are in fp32
  max_steps: 750
validate_every: 250
