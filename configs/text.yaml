# A small byte-level GPT on your own text: add --data.path FILE_OR_FOLDER.
# Measured: 26 s of training on two cores of an AMD EPYC;
# val/bpb 2.19 on Tiny Shakespeare (zlib -9: 3.23), 2.48 on enwik8's first 880 kB (3.13).
model:
  class_path: project.tasks.language_model.LanguageModel
  init_args:
    network:
      class_path: project.networks.gpt.GPT
      init_args:
        width: 96
        layers: 2
        heads: 2
        expansion: 2
        shift: true
        ngrams: [4096, 8192]
    optimizer:
      class_path: project.optim.Muon
      init_args:
        lr: 0.03
        adam_lr: 0.01
        momentum: 0.9
        weight_decay: 0.03
    schedule:
      class_path: project.optim.Schedule
      init_args:
        shape: linear
        warmup: 0.02
        hold: 0.3
data:
  class_path: project.data.text.Text
  init_args:
    batch_size: 16
    seq_len: 128
trainer:
  max_steps: 600
validate_every: 150
