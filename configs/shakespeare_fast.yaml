# Tiny Shakespeare in seconds, to the loss of nanoGPT's CPU recipe.
# Measured: 2.9 s of training on two cores of an Intel Xeon; val/loss 1.836 to 1.851 (three seeds).
model:
  class_path: project.tasks.language_model.LanguageModel
  init_args:
    network:
      class_path: project.networks.lstm.LSTM
      init_args:
        width: 128
        embedding: 32
    optimizer:
      class_path: project.optim.Muon
      init_args:
        lr: 0.12
        adam_lr: 0.03
        momentum: 0.7
        iterations: 3
    schedule:
      class_path: project.optim.Schedule
      init_args:
        shape: linear
        warmup: 0.02
        hold: 0.3
data:
  class_path: project.data.text.TinyShakespeare
  init_args:
    split: [0.9, 0.1, 0.0]
    batch_size: 64
    seq_len: 16
    eval_batch_size: 32
trainer:
  max_steps: 180
