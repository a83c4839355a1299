# DINOv2-small, fine-tuned on your own images, a folder for each class: add --data.path FOLDER.
# Measured: 117 s of training on two cores of an AMD EPYC, in fp32;
# test accuracy 86.5% from 1,000 CIFAR-10 images (200 test images).
model:
  class_path: project.tasks.classifier.Classifier
  init_args:
    network:
      class_path: project.networks.pretrained.Pretrained
      init_args:
        pretrained: facebook/dinov2-small
    freeze: 0.5  # the embeddings and six of the twelve blocks; null trains them too
    rates: {"*classifier*": 15}  # the head starts from nothing
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 4.0e-5
        fused: true
    schedule:
      class_path: project.optim.Schedule
      init_args:
        shape: linear
        warmup: 0.2
data:
  class_path: project.data.image_folder.ImageFolder
  init_args:
    size: null  # the model's own
    max_zoom: 4.375  # but tiny images are not worth that much work: 32 pixels become 140
    batch_size: 16
    flip: true
trainer:
  max_epochs: 2
  precision: auto
  gradient_clip_val: 1.0
  log_every_n_steps: 10
