"""LightningModules: what is learnt. A task is a loss, its metrics and its prediction; `base.py` does the rest."""
