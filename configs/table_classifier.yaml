# A classifier of the rows of your table: add --data.path FILE.csv --data.target COLUMN.
# Measured: 47 s for the whole command on two cores of an Intel Xeon at 2.0 GHz; test accuracy 87.4% on Adult.
model:
  class_path: project.tasks.classifier.Classifier
  init_args:
    label_smoothing: 0.01  # else the loss on classes that lie apart falls without end, and `patience` never runs out
    network:
      class_path: project.networks.table_mlp.TableMLP
      init_args:
        width: 128
        blocks: 2
        members: 4
    optimizer:
      class_path: project.optim.Muon
      init_args:
        lr: 0.005
        adam_lr: 0.003
        weight_decay: 0.05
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
    batch_size: 256
    eval_batch_size: 2048
    replacement: true
    max_val_rows: 10000
trainer:
  max_steps: 3000
validate_every: 50
monitor: val/loss
patience: 6
