# The recipe "image_finetune", made small.
model:
  network: {pretrained: tiny_vit}
data: {path: images, batch_size: 4}
trainer: {precision: 32-true}
