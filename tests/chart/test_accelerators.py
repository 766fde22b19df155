import pytest
import yaml

from tests.chart.helm import Rendered
from tests.operator.objects import endpoint
from tests.programs import ROOT
from wakeful_operator.resources.pod import build_pod_template
from wakeful_operator.settings import Gpu, Installation


@pytest.mark.slow
def test_rocm_is_a_resource_name_and_two_images():
    values = yaml.safe_load((ROOT / "examples/values/rocm.yaml").read_text())
    installation = Installation.model_validate(Rendered(values).installation, extra="forbid")

    for model, engine in ("a/b", "vllm"), ("a/b:c.gguf", "llamacpp"):
        pod = build_pod_template(endpoint(model=model, gpus=2), installation)["spec"]
        _, server = pod["containers"]
        assert server["image"] == values["engines"][engine]["gpuImage"]
        assert server["resources"]["limits"] == {"amd.com/gpu": "2"}
        assert pod["tolerations"] == values["gpu"]["tolerations"]
        assert pod["securityContext"]["supplementalGroups"] == values["gpu"]["supplementalGroups"]

    pod = build_pod_template(endpoint(), installation)["spec"]
    assert [each["image"] for each in pod["containers"]] == [installation.images.runtime]
    assert "supplementalGroups" not in pod["securityContext"]


@pytest.mark.parametrize(
    ("name", "platform", "has_cuda"),
    [
        ("nvidia.com/mig-1g.10gb", "auto", True),
        ("habana.ai/gaudi", "auto", False),
        ("aws.amazon.com/neuroncore", "auto", False),
        ("google.com/tpu", "auto", False),
        ("gpu.intel.com/xe", "auto", False),
        ("amd.com/gpu", "cuda", True),
        ("example.com/npu", "other", False),
    ],
)
def test_the_platform_follows_the_resource_name_unless_it_is_given(name, platform, has_cuda):
    assert Gpu(resource_name=name, platform=platform).has_cuda == has_cuda
