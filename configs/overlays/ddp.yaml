# Every GPU of this machine, or add --trainer.devices N. The batch size is for each device.
trainer:
  strategy: ddp
  devices: auto
