# An MLP classifier on your own arrays x and y: add --data.path FILE.npz.
# Measured: 7 s of training on two cores of an AMD EPYC;
# val/accuracy 97.5% on the sign of x0 * x1, from 10,000 rows of 10 normal features.
model:
  class_path: project.tasks.classifier.Classifier
  init_args:
    network:
      class_path: project.networks.deep_mlp.DeepMLP
      init_args:
        width: 128
        blocks: 1
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 0.002
        weight_decay: 0.01
        fused: true
    schedule:
      class_path: project.optim.Schedule
      init_args:
        shape: cosine
        warmup: 0.02
    average:
      class_path: project.optim.EMA
      init_args:
        decay: 0.99
data:
  class_path: project.data.npz.Npz
  init_args:
    labels: true
    batch_size: 128
    replacement: true
trainer:
  max_steps: 2000
validate_every: 100
