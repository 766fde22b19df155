"""What a Databricks notebook uses: the real clients, and an external API for its models to call."""

from contextlib import contextmanager
from dataclasses import dataclass

import openai

from tests.cli.commands import WAKEFUL
from tests.servers import free_ports, running
from tests.tiny_models import write_tiny_model

OUTSIDE_KEY = "sk-outside-7f3a9c"
REFERENCE = "{{secrets/team/openai}}"
POET = "main.ml.poet"
SYSTEM_PROMPTS = {"1": "あなたは俳人です。続きを書いてください。", "2": "短く答えてください。"}
GREEDY = {"temperature": 0.0, "max_tokens": 12}


def workspace(host, token):
    """With the host and the kind of authentication spelled out, the SDK looks nowhere else."""
    from databricks.sdk import WorkspaceClient
    from databricks.sdk.core import Config

    config = Config(host=host, token=token, auth_type="pat", retry_timeout_seconds=10)
    return WorkspaceClient(config=config)


@dataclass(frozen=True)
class OutsideApi:
    url: str

    @classmethod
    @contextmanager
    def start(cls, folder, host="127.0.0.1"):
        model, [port] = write_tiny_model(folder / "model"), free_ports(1)
        command = [WAKEFUL, "serve", model, "--host", host, "--port", port, "--threads", 1]
        health = f"http://{host}:{port}/health"
        with running([*command, "--api-key", OUTSIDE_KEY], health, folder / "serve.log"):
            yield cls(f"http://{host}:{port}/v1")

    def answer(self, *messages, **options):
        with openai.OpenAI(base_url=self.url, api_key=OUTSIDE_KEY, max_retries=0) as client:
            reply = client.chat.completions.create(model="m", messages=messages, **GREEDY | options)
        return reply.choices[0].message.content

    def poem(self, version, text, **options):
        """What that version of the poet must predict."""
        system = {"role": "system", "content": SYSTEM_PROMPTS[version]}
        return self.answer(system, {"role": "user", "content": text}, **options)

    def poet(self, version, **more):
        variables = {"OPENAI_API_KEY": REFERENCE, "OPENAI_API_BASE": self.url}
        served = {"entity_name": POET, "entity_version": version, "environment_vars": variables}
        return served | {"workload_size": "Small", "scale_to_zero_enabled": True} | more


def log_poets(mlflow_server):
    """Each has one column, which the signature gives no name."""
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

    text = Schema([ColSpec("string")])
    kinds = {"temperature": "float", "max_tokens": "integer"}
    params = ParamSchema([ParamSpec(name, kinds[name], value) for name, value in GREEDY.items()])
    for version, system in SYSTEM_PROMPTS.items():
        messages = [
            {"role": "system", "content": system},
            {"role": "user", "content": "{user_prompt}"},
        ]
        signature = ModelSignature(text, text, params)
        assert mlflow_server.log_openai(POET, messages=messages, signature=signature) == version


def config(*entities, **shares):
    routes = [{"served_model_name": name, "traffic_percentage": n} for name, n in shares.items()]
    return {"served_entities": list(entities), "traffic_config": {"routes": routes}}


def create_and_wait(client, name, config):
    from databricks.sdk.service.serving import EndpointCoreConfigInput

    config = EndpointCoreConfigInput.from_dict(config | {"name": name})
    return client.serving_endpoints.create_and_wait(name, config=config)


def update_and_wait(client, name, config):
    from databricks.sdk.service.serving import EndpointCoreConfigInput

    config = EndpointCoreConfigInput.from_dict(config)
    return client.serving_endpoints.update_config_and_wait(
        name, served_entities=config.served_entities, traffic_config=config.traffic_config
    )


def score(client, name, *texts):
    from databricks.sdk.service.serving import DataframeSplitInput

    frame = DataframeSplitInput(columns=["user_prompt"], data=[[text] for text in texts])
    return client.serving_endpoints.query(name, dataframe_split=frame)
