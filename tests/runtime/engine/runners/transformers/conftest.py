import pytest


@pytest.fixture(scope="package")
def write(tmp_path_factory):
    """Writes each checkpoint once."""
    written = {}

    def write(checkpoint):
        if (key := repr(checkpoint)) not in written:
            written[key] = checkpoint.write(tmp_path_factory.mktemp(checkpoint.model_type))
        return written[key]

    return write


@pytest.fixture(params=["native", "torch"])
def kernels(request, monkeypatch):
    monkeypatch.setenv("WAKEFUL_KERNELS", request.param)
    return request.param
