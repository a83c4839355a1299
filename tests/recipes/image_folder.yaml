# The recipe "image_folder", made small.
model:
  network: {width: 4, dropout: 0.1}
data: {path: images, size: 12, batch_size: 4}
