"""`submit`: SLURM jobs that requeue themselves."""
