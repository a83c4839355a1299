# A 12M-parameter MLP with activation checkpointing memorises 4,096 random samples.
# Measured: 31 s of training on two cores of an AMD EPYC, in fp32; epoch loss from 28.5 to 1.13.
# Its last losses depend on rounding, and so on the CPU.
model:
  class_path: project.tasks.classifier.Classifier
  init_args:
    network:
      class_path: project.networks.checkpointed_mlp.CheckpointedMLP
      init_args:
        width: 1024
        blocks: 11
        checkpointing: true
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 0.01
        weight_decay: 0.01
        fused: true
    decay_all: true
data:
  class_path: project.data.synthetic.RandomClasses
  init_args:
    samples: 4096
    features: 512
    classes: 10
    batch_size: 64
    drop_last: true
trainer:
  precision: auto  # bf16 where the hardware has it; the figures above are in fp32
  max_epochs: 5
  accumulate_grad_batches: 4
