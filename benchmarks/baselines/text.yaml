# A baseline: the recipe "text" of the first release.
model:
  class_path: project.tasks.language_model.LanguageModel
  init_args:
    network:
      class_path: project.networks.gpt.GPT
      init_args:
        width: 128
        layers: 2
        heads: 4
    optimizer:
      class_path: project.optim.Muon
      init_args:
        lr: 0.03
        adam_lr: 0.01
        momentum: 0.9
    schedule:
      class_path: project.optim.Schedule
      init_args:
        shape: linear
        warmup: 0.02
        hold: 0.3
data:
  class_path: project.data.text.Text
  init_args:
    batch_size: 32
    seq_len: 64
trainer:
  max_steps: 500
validate_every: 125
