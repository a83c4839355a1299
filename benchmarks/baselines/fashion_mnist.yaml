# A baseline: the recipe "fashion_mnist" of the first release.
model:
  class_path: project.tasks.classifier.Classifier
  init_args:
    network:
      class_path: project.networks.convnet.ConvNet
      init_args:
        width: 24
        stages: 3
    optimizer:
      class_path: project.optim.Muon
      init_args:
        lr: 0.03
        adam_lr: 0.01
        momentum: 0.9
        weight_decay: 0.01
    schedule:
      class_path: project.optim.Schedule
      init_args:
        shape: linear
        warmup: 0.02
        hold: 0.3
    average:
      class_path: project.optim.EMA
      init_args:
        decay: 0.99
    label_smoothing: 0.1
data:
  class_path: project.data.idx.FashionMNIST
  init_args:
    batch_size: 128
    eval_batch_size: 250
    flip: true
    val_fraction: 0.05
trainer:
  max_steps: 2500
validate_every: 500
