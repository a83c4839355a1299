"""Runs a JSON list of [FAULT, expected exit status, command line] in one process, to import Lightning only once."""

import json
import os
import sys

import torch.distributed as dist

from project.cli import main

if __name__ == "__main__":
    for fault, expected, words in json.loads(sys.argv[1]):
        os.environ["FAULT"] = fault or "0 -1"
        assert main(words) == expected, words
        dist.barrier()
    dist.destroy_process_group()
