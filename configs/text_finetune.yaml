# DistilGPT-2, adapted to your own text: add --data.path FILE_OR_FOLDER.
# Measured: 59 s of training on two cores of an Intel Xeon at 2.6 GHz, in fp32; val/bpb 1.86 on Tiny Shakespeare.
model:
  class_path: project.tasks.language_model.LanguageModel
  init_args:
    network:
      class_path: project.networks.pretrained.Pretrained
      init_args:
        pretrained: distilbert/distilgpt2
    freeze: 0.4  # the embeddings and two of the six blocks; null trains them too
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 3.0e-4
        fused: true
    schedule:
      class_path: project.optim.Schedule
      init_args:
        shape: linear
        warmup: 0.1
data:
  class_path: project.data.text.Text
  init_args:
    batch_size: 4
    eval_batch_size: 4
    seq_len: 128
    random_windows: true
trainer:
  max_steps: 40
  precision: auto
  gradient_clip_val: 1.0
  log_every_n_steps: 5
validate_every: 200
