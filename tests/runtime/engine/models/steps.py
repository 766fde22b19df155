"""Gives a runner's steps the inputs that only a request with an image has."""

from dataclasses import replace

from wakeful_runtime.engine.runners import cpu, inputs, torch


def with_inputs(monkeypatch, fields):
    """`fields` takes a step's `InputBatch`, and returns the fields to replace in it."""

    def prepare_inputs(*arguments):
        batch = inputs.prepare_inputs(*arguments)
        return replace(batch, **fields(batch))

    for runner in (cpu, torch):
        monkeypatch.setattr(runner, "prepare_inputs", prepare_inputs)
