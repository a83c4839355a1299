# A few small steps on the CPU, to see that a recipe runs from end to end.
data:
  init_args:
    batch_size?: 2  # each of these where the data module has it
    eval_batch_size?: 2
    num_workers?: 0
trainer:
  accelerator: cpu
  max_steps: 4
  limit_val_batches: 2
  limit_test_batches: 2
  limit_predict_batches: 2
  log_every_n_steps: 1
compile: false
wandb:
  mode: disabled
