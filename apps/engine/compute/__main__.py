"""The entry point of a `ComputeProcess` child. It exits when its standard input closes."""

import gc
import os
import pickle
import queue
import sys
import threading


def _read_requests(requests: queue.SimpleQueue[bytes]) -> None:
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def serve_requests(device: str) -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=(requests,), daemon=True).start()

    gc.disable()  # Collections during the imports take time and free little.
    import torch

    from apps.engine.compute.jobs import execute_units
    from apps.engine.execution.work_units import JOBS
    from apps.engine.formulation.training_setup import FORMULATION_BUILDERS

    # Denormal numbers, which a saturated tanh yields, make a CPU many times slower.
    torch.set_flush_denormal(True)
    if device != "cpu":
        torch.cuda.set_device(torch.device(device).index or 0)
        torch.linalg.cholesky(torch.eye(2, device=device).matrix_power(2))  # Loads cuBLAS and cuSOLVER.
    for table in (JOBS, FORMULATION_BUILDERS):
        list(table)  # Imports its entries.
    if requests.empty():
        # Importing while idle saves a worker's first experiment about a second.
        import scipy.stats  # noqa: F401
    gc.freeze()
    gc.enable()
    while True:
        units, store = pickle.loads(requests.get())
        pickle.dump(execute_units(units, store, device), replies)
        replies.flush()


if __name__ == "__main__":
    serve_requests(sys.argv[1])
