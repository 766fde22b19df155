"""Calls a running `wakeful up`, and watches its processes."""

import httpx2
import openai
import psutil

TO_THE_END = {"ignore_eos": True}


def connect(up, key="unused"):
    return openai.OpenAI(base_url=up.expect(r"Gateway: +(\S+)\n")[1], api_key=key, max_retries=0)


def complete(client, model="chat", tokens=8, **options):
    return client.completions.create(
        model=model, prompt="Hi", max_tokens=tokens, temperature=0, extra_body=TO_THE_END, **options
    )


def status_of(client, name):
    headers = {"Authorization": f"Bearer {client.api_key}"}
    return httpx2.get(client.base_url.join(f"/endpoints/{name}"), headers=headers).json()["status"]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
