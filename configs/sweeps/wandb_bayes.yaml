# A W&B sweep, for Bayesian search and for trials on many machines. It is not a --config.
# Create it with `wandb sweep THIS_FILE`, and run the `wandb agent` line that this prints on each machine.
method: bayes
metric: {name: val/loss, goal: minimize}
run_cap: 30
parameters:
  model.optimizer.lr: {distribution: log_uniform_values, min: 0.01, max: 0.3}
  model.optimizer.momentum: {distribution: uniform, min: 0.5, max: 0.95}
  model.network.width: {values: [96, 128, 192]}
# With --resume, a trial that was preempted and queued again goes on from its checkpoint.
command: ["${env}", "${interpreter}", -m, project.cli, fit, --resume, --config, "shakespeare_fast", "${args}"]
