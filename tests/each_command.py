"""Runs a JSON list of [FAULT, expected exit status, command line] in one process, to import Lightning only once."""

import json
import os
import sys

import torch
import torch.distributed as dist

from project.cli import main

from tests.plain import stock_fit

if __name__ == "__main__":
    for fault, expected, words in json.loads(sys.argv[1]):
        os.environ["FAULT"] = fault or "0 -1"
        if words == "stock":
            torch.save(
                stock_fit(num_nodes=2, strategy="ddp").lightning_module.state_dict(), f"stock{dist.get_rank()}.pt"
            )
        else:
            silent = os.environ["LOCAL_RANK"] != "0" and expected != 2  # only a machine's first rank reports a stop
            assert main(words) == (0 if silent else expected), words
        dist.barrier()
    dist.destroy_process_group()
