"""One module a command: parse, call, print. Each imports torch only once its arguments have been read."""
