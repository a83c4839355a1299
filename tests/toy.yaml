# A recipe that trains in milliseconds, yet has all that makes a resume hard.
# 50 samples in global batches of 16: an epoch is four steps, the last of two samples.
model:
  class_path: project.tasks.classifier.Classifier
  network: tests.toy.Net
  optimizer: {class_path: torch.optim.SGD, lr: 0.1, momentum: 0.9}
  schedule: {warmup: 0.2}
  average: {decay: 0.9}
data: {class_path: tests.toy.Blobs, batch_size: 8}
trainer: {accelerator: cpu, accumulate_grad_batches: 2, max_steps: 10, log_every_n_steps: 3}
validate_every: 5
