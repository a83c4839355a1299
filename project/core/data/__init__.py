"""What data modules share: the loader, splits, caches, downloads and new inputs."""
