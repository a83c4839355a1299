# The recipe "text_classifier", made small.
model:
  network: {pretrained: tiny_bert}
data: {path: reviews.csv, text: review, target: verdict, batch_size: 4}
trainer: {precision: 32-true}
