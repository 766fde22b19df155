"""The operator's configuration. The fields of `Installation` mirror the chart's values."""

from pathlib import Path
from typing import Literal

from pydantic import NonNegativeInt, PositiveInt
from pydantic_settings import BaseSettings, SettingsConfigDict

from wakeful_api.resource.base import KubeModel, Quantity, Seconds
from wakeful_api.resource.pod import EnvVar, Reference, Toleration

CacheType = Literal["node", "claim", "none"]
_WITHOUT_CUDA = (
    "amd.com/",
    "habana.ai/",
    "aws.amazon.com/neuron",
    "google.com/tpu",
    "gpu.intel.com/",
)


class Images(KubeModel):
    control: str = "wakeful-control:0.1.0"
    runtime: str = "wakeful-runtime:0.1.0"
    runtime_cuda: str = "wakeful-runtime-cuda:0.1.0"
    pull_policy: str = "IfNotPresent"
    pull_secrets: list[Reference] = []


class Runtime(KubeModel):
    default_requests: dict[str, Quantity] = {"cpu": "1", "memory": "2Gi"}
    drain_timeout: Seconds = 300
    startup_timeout: Seconds = 3600
    env: list[EnvVar] = []


class GpuSharing(KubeModel):
    scope: Literal["cluster", "namespace", "none"] = "cluster"
    min_idle: Seconds = 10
    min_awake: Seconds = 30


class Gpu(KubeModel):
    resource_name: str = "nvidia.com/gpu"
    tolerations: list[Toleration] = [
        Toleration(key="nvidia.com/gpu", operator="Exists", effect="NoSchedule")
    ]
    runtime_class_name: str = ""
    shared_memory: Quantity = "1Gi"
    sharing: GpuSharing = GpuSharing()
    platform: Literal["auto", "cuda", "other"] = "auto"
    supplemental_groups: list[int] = []

    @property
    def has_cuda(self) -> bool:
        """Device plugins that share NVIDIA's cards use many names, so the others are listed."""
        if self.platform == "auto":
            return not self.resource_name.startswith(_WITHOUT_CUDA)
        return self.platform == "cuda"


class ServerImages(KubeModel):
    image: str
    gpu_image: str
    restricted: bool = True
    """False for an image that must be root, or write outside /tmp."""


class Engines(KubeModel):
    llamacpp: ServerImages = ServerImages(
        image="ghcr.io/ggml-org/llama.cpp:server-b9282",
        gpu_image="ghcr.io/ggml-org/llama.cpp:server-cuda-b9282",
    )
    vllm: ServerImages = ServerImages(
        image="docker.io/vllm/vllm-openai-cpu:v0.35.0",
        gpu_image="docker.io/vllm/vllm-openai:v0.35.0",
    )


class ModelCache(KubeModel):
    type: CacheType = "node"
    host_path: str = "/var/lib/wakeful"
    claim_name: str = ""
    max_size: Quantity = "100Gi"
    is_users_own: bool = False
    """Set by local mode, whose processes use the user's cache and mount nothing."""


class Hub(KubeModel):
    endpoint: str = ""
    proxy: str = ""
    no_proxy: str = ""
    ca_bundle: str = ""


class Mlflow(KubeModel):
    tracking_uri: str = ""
    registry_uri: str = ""
    secret_name: str = "wakeful-mlflow"
    """If the endpoint's namespace has this Secret, its keys become variables."""


class S3(KubeModel):
    endpoint: str = ""
    region: str = ""
    secret_name: str = "wakeful-s3"
    """If the endpoint's namespace has this Secret, its keys become variables."""


class Upgrade(KubeModel):
    concurrency: PositiveInt = 3
    max_failures: NonNegativeInt = 0


class Installation(KubeModel):
    gateway_url: str = "http://wakeful-gateway.wakeful.svc"
    public_key: str = ""
    """Derived from the signing key. The chart does not set it."""
    operator_key: str = ""
    """The public half of the operator's own key, if it has one. The chart does not set it."""
    images: Images = Images()
    runtime: Runtime = Runtime()
    gpu: Gpu = Gpu()
    engines: Engines = Engines()
    model_cache: ModelCache = ModelCache()
    hub: Hub = Hub()
    mlflow: Mlflow = Mlflow()
    s3: S3 = S3()
    upgrade: Upgrade = Upgrade()


class OperatorSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="WAKEFUL_")

    installation_file: Path
    signing_key_file: Path
    pod_name: str
    pod_namespace: str
    lease_name: str
    gateway_selector: str
    prefix_caches_config_map: str = ""
    """The ConfigMap, in the pod's namespace, that lists whose prefix caches may stay."""
    namespaces: list[str] = []
    """The namespaces to watch. If empty, all are watched."""
    port: int = 9090
