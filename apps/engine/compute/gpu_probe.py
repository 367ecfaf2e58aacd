"""A script that computes on each GPU, and prints one JSON line for each: its memory, or its error.

Listing the devices is not enough: torch lists cards for which its build has no kernels.
"""

import json
import sys

import torch


def probe_device(device: str) -> dict[str, object]:
    name = device
    try:
        properties = torch.cuda.get_device_properties(device)
        name = f"{device} ({properties.name})"
        # An elementwise kernel of torch's own, then cuBLAS and cuSOLVER, as training uses them.
        matrix = torch.eye(2, device=device).tanh()
        torch.linalg.cholesky(matrix @ matrix).cpu()
    except RuntimeError as error:
        return {"name": name, "error": str(error).strip().partition("\n")[0]}
    return {"device": device, "memory": properties.total_memory}


def main() -> None:
    if torch.version.cuda is None:
        sys.exit("This is the CPU build of torch. `make install TORCH=cuda` installs the CUDA build.")
    try:
        torch.cuda.init()
    except RuntimeError as error:
        sys.exit(" ".join(str(error).split()))
    for index in range(torch.cuda.device_count()):
        print(json.dumps(probe_device(f"cuda:{index}")), flush=True)


if __name__ == "__main__":
    main()
