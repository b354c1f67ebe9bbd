"""One rank of a small DDP run, in which one rank meets the fault that the argument names."""

import atexit
import os
import socket
import sys
import time
import traceback
from contextlib import suppress
from datetime import timedelta

import torch
from torch import distributed

fault = sys.argv[1]
culprit = int(sys.argv[2])
world_size = int(sys.argv[3])
rank = int(os.environ["RANK"])
distributed.init_process_group("gloo", f"file:///shared/{fault}", rank=rank, world_size=world_size)
# The ranks may start far apart, so only the group that trains has a short timeout.
group = distributed.new_group(timeout=timedelta(seconds=3600 if fault == "silence" else 15))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 2), process_group=group)


def train():
    for step in range(1000):
        labels = torch.zeros(4, dtype=torch.long)
        if (rank, step) == (world_size - 1, 2):
            survive_an_error()
        if (rank, step) == (culprit, 5):
            if fault in ("hang", "silence"):
                read_shard()
            labels[0] = 17
        loss = torch.nn.functional.cross_entropy(model(torch.randn(4, 8)), labels)
        loss.backward()
        print(f"step {step} loss {loss.item():.4f}")


def read_shard():
    time.sleep(3600)


def survive_an_error():
    try:
        raise ConnectionResetError(104, "Connection reset by peer")
    except ConnectionResetError:
        traceback.print_exc()


def clean_up_slowly():
    """Closing its sockets fails the peers, which exit long before this rank does."""
    for number in range(3, 256):
        with suppress(OSError):  # most of these are no sockets
            socket.fromfd(number, socket.AF_INET, socket.SOCK_STREAM).shutdown(socket.SHUT_RDWR)
    time.sleep(3600)


if (rank, fault) == (culprit, "slow-exit"):
    atexit.register(clean_up_slowly)
train()
