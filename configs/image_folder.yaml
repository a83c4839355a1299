# A small convnet on your own images, a folder for each class: add --data.path FOLDER.
# Measured: 36 s of training on two cores of an AMD EPYC;
# test accuracy 52% to 54% from 1,000 CIFAR-10 images (three seeds, 200 test images).
model:
  class_path: project.tasks.classifier.Classifier
  init_args:
    network:
      class_path: project.networks.convnet.ConvNet
      init_args:
        width: 32
        stages: 3
    optimizer:
      class_path: project.optim.Muon
      init_args:
        lr: 0.03
        adam_lr: 0.01
        momentum: 0.9
        weight_decay: 0.1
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
  class_path: project.data.image_folder.ImageFolder
  init_args:
    size: 32
    batch_size: 64
    replacement: true
    padding: 4
    flip: true
trainer:
  precision: auto  # bf16 where the hardware has it; the figures above are in fp32
  max_steps: 400
validate_every: 200  # a few dozen held-out images are too noisy to pick among more
