"""From settings to a Trainer, and from there to fit, resume and evaluate. It serves any LightningModule."""
