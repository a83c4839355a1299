# A 44M-parameter GPT on enwik8, sized for one GPU.
# Time and result are not measured by this project. Published for a 12-layer Transformer of 44M: 1.11 bits a byte.
model:
  class_path: project.tasks.language_model.LanguageModel
  init_args:
    network:
      class_path: project.networks.gpt.GPT
      init_args:
        width: 512
        layers: 12
        heads: 8
        dropout: 0.1
        shift: true
        ngrams: [4096, 8192]
    optimizer:
      class_path: project.optim.Muon
      init_args:
        lr: 0.02
        adam_lr: 0.003
        weight_decay: 0.02
    schedule:
      class_path: project.optim.Schedule
      init_args:
        shape: linear
        warmup: 0.01
        hold: 0.3
data:
  class_path: project.data.enwik8.Enwik8
  init_args:
    batch_size: 32
    eval_batch_size: 128
    seq_len: 512
trainer:
  precision: auto  # bf16 or fp16 where the hardware has it
  max_steps: 50000
  gradient_clip_val: 1.0
validate_every: 2000
