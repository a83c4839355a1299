# A classifier of the rows of your table: add --data.path FILE.csv --data.target COLUMN.
# Measured: 26 s for the whole command on two cores of an AMD EPYC; test accuracy 87.4% on Adult.
model:
  class_path: project.tasks.classifier.Classifier
  init_args:
    label_smoothing: 0.02  # else the loss on classes that lie apart falls without end, and `patience` never runs out
    network:
      class_path: project.networks.table_mlp.TableMLP
      init_args:
        width: 128
        blocks: 2
        residual: false
        members: 4
        dropout: 0.15
        bins: 128
        curve_decay: 2.0
    optimizer:
      class_path: project.optim.Muon
      init_args:
        lr: 0.02
        adam_lr: 0.01
        weight_decay: 0.3  # with the gates, this drops the columns that do not help
        iterations: 4
    decay_samples: 2000  # a larger table needs less decay, and gets it in proportion
    schedule:
      class_path: project.optim.Schedule
      init_args:
        shape: linear
        warmup: 0.01
    average:
      class_path: project.optim.EMA
      init_args:
        decay: 0.99
data:
  class_path: project.data.table.Table
  init_args:
    labels: true
    batch_size: 128
    eval_batch_size: 2048
    replacement: true
    max_val_rows: 10000
trainer:
  max_steps: 6000
validate_every: 100
monitor: val/loss
patience: 15
