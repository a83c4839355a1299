# The tuned path for an NVIDIA GPU from Ampere on. The recipes' Adam, AdamW and SGD are fused already.
# This project has not run it on a GPU.
compile: reduce-overhead  # with CUDA graphs
matmul_precision: high  # TF32
data:
  init_args:
    on_device?: true  # where the data module has this argument
trainer:
  accelerator: cuda
  precision: bf16-mixed
  benchmark: true
