# A speed test: ResNet-50 from Hugging Face's config, on random pixels. Needs the extra `hf`.
# Measured: 47 s of training on two cores of an AMD EPYC; 3.4 samples a second.
model:
  class_path: project.tasks.own_loss.OwnLoss
  init_args:
    network:
      class_path: project.networks.hugging_face.HuggingFace
      init_args:
        model_type: resnet
        head: ImageClassification
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 0.001
        fused: true
data:
  class_path: project.data.model_inputs.RandomPixels
  init_args:
    samples: 160
    size: 224
    classes: 10
    batch_size: 8
trainer:
  precision: auto  # bf16 where the hardware has it; the figures above are in fp32
  max_epochs: 1
  log_every_n_steps: 5
