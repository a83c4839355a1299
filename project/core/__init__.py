"""What serves any LightningModule. It imports only itself, and `upgrade` keeps it up to date in a generated project."""
