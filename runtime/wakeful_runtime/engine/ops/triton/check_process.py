"""The process that runs a replica's kernel checks. It sends a verdict for each that it is sent.

Its connection is an inherited socket pair, so only the replica can write what it unpickles.
"""

import resource
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

import torch
from triton.errors import TritonError

from wakeful_api.contract.errors import FatalError
from wakeful_runtime.engine.ops.torch import cuda
from wakeful_runtime.engine.ops.triton.checks import Check, Verdict

# A wrong result, a card that lacks something, and a kernel that does not compile or fit.
_FINAL_ERRORS = (ArithmeticError, AssertionError, NotImplementedError, TritonError)


def judge(check: Check) -> Verdict:
    try:
        if check.device.type == "cuda":
            torch.cuda.set_device(check.device)
            cuda.warm_up()
    except (RuntimeError, FatalError) as error:
        cause = cuda.summary(error.__cause__ or error)
        return Verdict(f"the process that checks it cannot use the GPU: {cause}", is_final=False)
    verdict = Verdict(None)
    try:
        check.run()
    except Exception as error:
        verdict = Verdict(cuda.summary(error), is_final=isinstance(error, _FINAL_ERRORS))
    try:
        cuda.check_alive(check.device)
    except FatalError as error:
        return Verdict(f"it faulted the GPU: {cuda.summary(error.__cause__ or error)}")
    return verdict


if __name__ == "__main__":
    # A core dump of a process with a CUDA context takes gigabytes.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    connection = Connection(int(sys.argv[1]))
    with suppress(EOFError, ConnectionError):
        while True:
            connection.send(judge(connection.recv()))
