"""The least that the store takes for a model."""

from wakeful_runtime.model_store import files

SIZE = 100_000
WEIGHTS = "w" * SIZE
MODEL = {"config.json": '{"model_type": "llama"}', "model.safetensors": WEIGHTS}


def read_config(folder, _):
    files.read_json(folder / files.CONFIG)


def write(folder, contents):
    for name, text in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder
