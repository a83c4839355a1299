"""YAML and overrides: composed once, and checked once against the classes' signatures."""
