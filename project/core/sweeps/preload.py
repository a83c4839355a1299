"""Imported only by the server that forks the trials, so that none of them pays for importing the libraries.

The project's own modules are left out: the server lives as long as a notebook does, and they may be edited meanwhile.
"""

import gc
import os
import signal
from importlib import import_module

# The server tells the sweep how each trial ended, so it must outlast a signal. It ends when the sweep's process does.
for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
    signal.signal(signum, signal.SIG_IGN)
for descriptor in (1, 2):
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)

gc.disable()
for name in ("lightning.pytorch.cli", "torch._dynamo", "matplotlib.figure", "matplotlib.backends.backend_agg", "wandb"):
    import_module(name)
gc.freeze()
gc.enable()
