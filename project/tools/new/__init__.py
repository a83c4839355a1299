"""A project of the user's own: this one under another name, without what the kept recipes cannot use."""
