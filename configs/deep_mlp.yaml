# A speed test: a deep residual MLP learns cos(x) from a million samples.
# Measured: 6 min of training on two cores of an AMD EPYC; val/loss 0.520 after one epoch, 0.501 after ten.
model:
  class_path: project.tasks.regressor.Regressor
  init_args:
    network:
      class_path: project.networks.deep_mlp.DeepMLP
      init_args:
        width: 256
        blocks: 2
    optimizer:
      class_path: torch.optim.Adam
      init_args:
        lr: 0.001
        fused: true
data:
  class_path: project.data.synthetic.Cosine
  init_args:
    samples: 1000000
    features: 100
    batch_size: 1024
    on_device: true
trainer:
  precision: auto  # bf16 where the hardware has it; the figures above are in fp32
  max_epochs: 10
compile: false
matmul_precision: highest
