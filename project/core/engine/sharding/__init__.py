"""`trainer.strategy: fsdp`. Imported only where it is asked for."""
