# The recipe "table_regressor", made small.
model:
  network: {width: 16, blocks: 1, bins: 8}
data: {path: flats.csv, target: rent, ignore: market, batch_size: 32}
