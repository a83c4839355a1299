# CIFAR-10 in 8 passes, after Keller Jordan's airbench; sized for one GPU.
# Time and result are not measured by this project. Published for airbench: 94% in 2.59 s on an A100.
model:
  class_path: project.tasks.classifier.Classifier
  init_args:
    network:
      class_path: project.networks.whitened_convnet.WhitenedConvNet
      init_args:
        width: 64
        views: 6
    optimizer:
      class_path: project.optim.Muon
      init_args:
        lr: 0.24
        adam_lr: 0.03
        momentum: 0.6
        iterations: 3
        normalise: true
    schedule:
      class_path: project.optim.Schedule
      init_args:
        shape: linear
    label_smoothing: 0.2
data:
  class_path: project.data.cifar.CIFAR10
  init_args:
    batch_size: 2000
    drop_last: true
    on_device: true
    padding: 2
    flip: alternate
    measure_patches: true
    val_fraction: 0.02
trainer:
  precision: auto  # bf16 or fp16 where the hardware has it
  max_epochs: 8
  benchmark: true
validate_every: 96
