# The recipe "gan", made small.
model: {width: 4, side: 12}
data: {path: idx, batch_size: 8}
trainer: {max_steps: 12}
