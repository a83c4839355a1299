"""Plain torch networks, one a file. Each is built as `Network(inputs, outputs, **settings)`."""
