# MiniLM, fine-tuned on your labelled texts: add --data.path FILE --data.text COLUMN --data.target COLUMN,
# or --data.path FOLDER with a folder of .txt files for each class.
# Measured: 175 s of training on two cores of an AMD EPYC, in fp32; test accuracy 88.2% on SST-2.
model:
  class_path: project.tasks.classifier.Classifier
  init_args:
    network:
      class_path: project.networks.pretrained.Pretrained
      init_args:
        pretrained: sentence-transformers/all-MiniLM-L6-v2
        dropout: 0.0  # on a CPU it costs a fifth of a step; null keeps the published rates, for longer runs
    freeze: 0.06  # the embeddings, which are half of the weights; null trains them too
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 1.0e-4
        fused: true
    schedule:
      class_path: project.optim.Schedule
      init_args:
        shape: linear
        warmup: 0.1
data:
  class_path: project.data.labelled_text.LabelledText
  init_args:
    batch_size: 32
trainer:
  max_epochs: 2
  precision: auto
  gradient_clip_val: 1.0
  log_every_n_steps: 20
