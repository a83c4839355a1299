# A 63M-parameter GPT (34M of it hashed bigrams) on Languini Books, sized for one GPU: add --data.path books_16384.
# Time and result are not measured by this project.
model:
  class_path: project.tasks.language_model.LanguageModel
  init_args:
    network:
      class_path: project.networks.gpt.GPT
      init_args:
        width: 512
        layers: 4
        heads: 8
        shift: true
        ngrams: [65536]
    optimizer:
      class_path: project.optim.Muon
      init_args:
        lr: 0.02
        adam_lr: 0.003
        weight_decay: 0.01
    schedule:
      class_path: project.optim.Schedule
      init_args:
        shape: linear
        warmup: 0.01
        hold: 0.3
data:
  class_path: project.data.languini.Languini
  init_args:
    batch_size: 32
    eval_batch_size: 32
    seq_len: 512
trainer:
  precision: auto  # bf16 or fp16 where the hardware has it
  max_steps: 50000
  gradient_clip_val: 1.0
validate_every: 2000
