"""What endpoints are told in words. None learns the name of one in another namespace."""

from wakeful_api.resource.names import EndpointKey
from wakeful_operator.kube.events import KubeEvent
from wakeful_operator.preemption.model import Excuse

SERVED = "GPUs are being freed for it."
BEHIND = "Other endpoints are ahead of it in the line for GPUs."


def name_to(reader: EndpointKey, other: EndpointKey) -> str:
    return other.name if other.namespace == reader.namespace else "an endpoint of another namespace"


def explain_wait(excuses: set[Excuse]) -> str:
    if not excuses:
        return "No other endpoint holds GPUs that it could be given."
    listed = ", or ".join(excuse for excuse in Excuse if excuse in excuses)
    return f"No endpoint gives way: the replicas that hold GPUs {listed}."


def took_gpus(waiter: EndpointKey, giver: EndpointKey) -> KubeEvent:
    message = (
        f"It found no free GPU, and is given those of {name_to(waiter, giver)}, which was idle."
    )
    return KubeEvent("ReclaimedGPU", message)
