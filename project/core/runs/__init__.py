"""The run folder: its files, provenance and tracking. Reading one imports no torch, so results open quickly."""
