# A GAN on Fashion-MNIST, in plain Lightning. Each validation's samples go to media/ in the run folder, and to W&B.
# Measured: 188 s of training on two cores of a 2.0 GHz Intel Xeon; shirts, dresses and shoes can be told apart.
model:
  class_path: project.tasks.gan.GAN
  init_args:
    latent: 64
    width: 32
    lr: 5e-4
data:
  class_path: project.data.clothes.Clothes
  init_args:
    batch_size: 64
trainer:
  max_epochs: 2
