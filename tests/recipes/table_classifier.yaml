# The recipe "table_classifier", made small.
model:
  network: {width: 16, blocks: 1, bins: 8}
data: {path: flats.csv, target: market, ignore: rent, batch_size: 32}
