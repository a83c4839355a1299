# WRN-28-2 with an EMA on CIFAR-10, sized for one GPU.
# Time and result are not measured by this project. Published for this network by TorchSSL, with its own training: 95.38%.
model:
  class_path: project.tasks.classifier.Classifier
  init_args:
    network:
      class_path: project.networks.wide_resnet.WideResNet
      init_args:
        depth: 28
        widen: 2
    optimizer:
      class_path: torch.optim.SGD
      init_args:
        lr: 0.03
        momentum: 0.9
        nesterov: true
        weight_decay: 0.0005
        fused: true
    schedule:
      class_path: project.optim.Schedule
      init_args:
        shape: cosine
        warmup: 0.01
    average:
      class_path: project.optim.EMA
      init_args:
        decay: 0.999
data:
  class_path: project.data.cifar.CIFAR10
  init_args:
    batch_size: 64
    eval_batch_size: 500
    replacement: true
    padding: 4
    flip: true
trainer:
  precision: auto  # bf16 or fp16 where the hardware has it
  max_steps: 150000
validate_every: 2500
