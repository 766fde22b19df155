"""Holds the multi-token prediction heads to transformers' `MtpLayer`, through the real engine."""

import logging
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers.modeling_layers import MtpLayer

from tests.runtime.engine.fakes import make_sequence, run
from tests.runtime.engine.kv_cache.persistent.replicas import new_folder, persisting, settle
from tests.runtime.engine.models.engines import Served, allocated
from tests.runtime.engine.models.harness import PROMPTS, Ranks, load_native
from tests.runtime.engine.models.hybrids import QWEN3_5, QWEN3_5_MOE, QWEN3_NEXT
from tests.runtime.engine.models.published import TINY, Checkpoint
from tests.tiny_scaled import Fp8, write_scaled
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.distributed.group import _LOOPBACK_ONLY
from wakeful_runtime.engine.spec_decode.mtp import MtpProposer
from wakeful_runtime.engine.startup.loading import load
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.model_store.store import ModelStore

pytestmark = pytest.mark.slow

HIDDEN, DEPTH, NEW_TOKENS = TINY["hidden_size"], 2, 8
GLM4_MOE = Checkpoint(
    "glm4_moe",
    TINY
    | {"head_dim": 32, "attention_bias": True, "n_routed_experts": 6, "num_experts_per_tok": 2}
    | {"moe_intermediate_size": 32, "num_nextn_predict_layers": 1, "partial_rotary_factor": 0.5},
)
# The published name of each part of transformers' `MtpLayer`.
QWEN_NAMES = {
    "enorm": "mtp.pre_fc_norm_embedding",
    "hnorm": "mtp.pre_fc_norm_hidden",
    "eh_proj": "mtp.fc",
    "post_norm": "mtp.norm",
    "mtp_block": "mtp.layers.0",
}
GLM_NAMES = {
    "enorm": "model.layers.2.enorm",
    "hnorm": "model.layers.2.hnorm",
    "eh_proj": "model.layers.2.eh_proj",
    "post_norm": "model.layers.2.shared_head.norm",
    "mtp_block": "model.layers.2",
}
FAMILIES = {
    "Qwen3.5": (QWEN3_5, QWEN_NAMES),
    "Qwen3.5 MoE": (QWEN3_5_MOE, QWEN_NAMES),
    "Qwen3-Next": (QWEN3_NEXT, QWEN_NAMES),
    "GLM-4 MoE": (GLM4_MOE, GLM_NAMES),
}


@dataclass(frozen=True)
class WithHead:
    folder: Path
    model: torch.nn.Module
    head: MtpLayer

    @torch.inference_mode()
    def expected_logits(self, tokens, num_drafted):
        """Of the last position. The last `num_drafted` tokens are the head's own guesses."""
        decoder, known = self.model.get_decoder(), len(tokens) - num_drafted
        ids = torch.tensor([tokens])
        hidden = decoder(input_ids=ids[:, :known], use_cache=False).last_hidden_state
        embedded = decoder.embed_tokens(ids)
        # The first token has no hidden state before it, so both of its inputs are zeros.
        previous, embedded[:, 0] = torch.cat([0 * hidden[:, :1], hidden[:, :-1]], dim=1), 0
        for length in range(known, len(tokens) + 1):
            positions = torch.arange(length)[None]
            is_mrope = hasattr(decoder.rotary_emb, "mrope_section")
            rope = decoder.rotary_emb(hidden, positions.expand(3, 1, -1) if is_mrope else positions)
            mask = torch.full((1, 1, length, length), -torch.inf).triu(1)
            output = self.head(embedded[:, :length], previous, rope, mask, positions, None)
            previous = torch.cat([previous, output[:, -1:]], dim=1)
        return self.model.lm_head(output[0, -1]).numpy()


def write_with_head(checkpoint, names, folder, edit=lambda tensors: None):
    """The head's decoder layer is the second of another model, which has attention and experts."""
    donor = replace(checkpoint, edit=None, tensor_names=(), noise=0.2).write(folder / "donor")
    layer, config = donor.model.get_decoder().layers[1], donor.model.config.get_text_config()
    head = MtpLayer(config, lambda *_: layer, type(layer.input_layernorm), 0)
    added = {}
    for file in donor.folder.glob("*.safetensors"):
        for name, tensor in load_file(file).items():
            if found := re.fullmatch(r"model\.(?:language_model\.)?layers\.1\.(.*)", name):
                added[f"{names['mtp_block']}.{found[1]}"] = tensor
    generator = torch.Generator().manual_seed(1)
    for part in ("enorm", "hnorm", "eh_proj", "post_norm"):
        weight = getattr(head, part).weight.data
        base = 0 if part == "eh_proj" else weight
        weight.copy_(base + 0.15 * torch.randn(weight.shape, generator=generator))
        added[f"{names[part]}.weight"] = weight

    def add_head(tensors):
        if checkpoint.edit:
            checkpoint.edit(tensors)
        tensors.update(added)
        edit(tensors)

    written = replace(checkpoint, edit=add_head).write(folder / "model")
    return WithHead(written.folder, written.model, head)


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    written = {}

    def family(name):
        if name not in written:
            written[name] = write_with_head(*FAMILIES[name], tmp_path_factory.mktemp("mtp"))
        return written[name]

    return family


class Drafting:
    """Drafts in every step, however little it pays, and keeps what the head computed."""

    def __init__(self, runner, **options):
        self.info, self._runner = runner.info, runner
        self._proposer = MtpProposer(self, DEPTH)
        self.release = self._proposer.release
        self.served = Served(runner, proposer=self, **options)
        self.rows = []
        """The tokens up to each row, how many of them were drafted, and its logits."""

    def propose(self, sequences, budget):
        self._texts = {each.id: each.token_ids.copy() for each in sequences}
        self._num_drafted = 0
        return self._proposer.propose(sequences, budget._replace(token_cost=0))

    def forward_mtp(self, batch):
        logits = self._runner.forward_mtp(batch)
        for each, row in zip(batch, np.array(logits, np.float32), strict=True):
            text = self._texts[each.sequence_id]
            text[each.start :] = each.token_ids
            self.rows.append((text.copy(), self._num_drafted, row))
        self._num_drafted += 1
        return logits

    def errors(self, written):
        """Relative to each row's logits."""
        assert {num_drafted for _, num_drafted, _ in self.rows} == set(range(DEPTH))
        actual = np.stack([logits for *_, logits in self.rows])
        expected = np.stack([written.expected_logits(text, n) for text, n, _ in self.rows])
        return np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)


@pytest.fixture(params=["native", "torch"])
def kernels(request, monkeypatch):
    monkeypatch.setenv("WAKEFUL_KERNELS", request.param)
    return request.param


@pytest.mark.parametrize("name", FAMILIES)
def test_the_head_has_transformers_logits_and_changes_no_output(name, family, kernels):
    written, prompts = family(name), [PROMPTS[0], PROMPTS[3][:33]]
    drafting = Drafting(allocated(load_native(written.folder, speculate=DEPTH)))
    completions = drafting.served.complete(prompts, 5)
    # All but its last token is cached, so the head starts from what another sequence left.
    (cached,) = drafting.served.complete([[*prompts[1][:32], 5]], 4)
    assert cached.cached_tokens == 32
    assert drafting.errors(written).max() < 1e-4

    plain = Served(allocated(load_native(written.folder))).complete(prompts, 5)
    for actual, expected in zip(completions, plain, strict=True):
        tolerance = 0 if kernels == "native" else 2e-4
        np.testing.assert_allclose(actual.logits, expected.logits, rtol=0, atol=tolerance)


def test_the_head_drafts_from_a_prefix_that_an_earlier_replica_saved(family, kernels, tmp_path):
    written, folder = family("Qwen3.5"), new_folder(tmp_path)
    for prompt in PROMPTS[3], [*PROMPTS[3][:64], 5]:
        runner = allocated(load_native(written.folder, speculate=DEPTH))
        drafting = Drafting(runner, transfers=persisting(runner, folder, written.folder))
        (completion,) = drafting.served.complete([prompt], 4)
        settle(drafting.served.engine)
    assert completion.cached_tokens == 64
    assert drafting.errors(written).max() < 1e-4


def test_the_head_follows_a_preempted_sequence(family):
    written = family("Qwen3.5")
    drafting = Drafting(allocated(load_native(written.folder, speculate=DEPTH)), cache_tokens=48)
    drafting.served.complete([PROMPTS[2][:12], PROMPTS[3][:14]], 10)
    assert drafting.served.engine.scheduler.preemptions > 0
    del drafting.rows[:-6]
    assert drafting.errors(written).max() < 1e-4


def test_a_quantized_head(family, kernels):
    written = family("Qwen3.5")
    drafting = Drafting(allocated(load_native(written.folder, speculate=DEPTH, quantize="int8")))
    drafting.served.complete(PROMPTS[1:2], NEW_TOKENS)
    assert 1e-4 < np.median(drafting.errors(written)) < 0.15


def test_a_head_that_is_published_in_fp8(family, tmp_path):
    written, fp8 = family("GLM-4 MoE"), Fp8((32, 32))
    folder, floats = write_scaled(
        written.folder, tmp_path, fp8.config, lambda name: fp8 if "_proj.w" in name else None
    )
    logits = []
    for each in (folder, floats):
        drafting = Drafting(allocated(load_native(each, speculate=DEPTH)))
        drafting.served.complete(PROMPTS[1:2], 5)
        logits.append([row for *_, row in drafting.rows])
    assert logits[0]
    np.testing.assert_allclose(*logits, atol=5e-3)


def test_the_head_in_cuda_graphs(family, gpus, fallbacks):
    written = family("Qwen3.5")
    runner = allocated(load_native(written.folder, speculate=DEPTH, gpus=gpus, dtype="bfloat16"))
    drafting = Drafting(runner)
    drafting.served.complete(PROMPTS[1:3], 5)
    assert np.median(drafting.errors(written)) < 0.1
    assert runner._head_graphs._graphs
    assert not fallbacks()


def test_a_head_on_two_ranks(family, kernels, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", _LOOPBACK_ONLY["GLOO_SOCKET_IFNAME"])
    written = family("GLM-4 MoE")
    with ThreadPoolExecutor(2) as pool:
        ranks = Ranks(pool, written.folder, tmp_path / "store", speculate=DEPTH)
        drafting = Drafting(allocated(ranks))
        drafting.served.complete(PROMPTS[1:2], 5)
    assert drafting.errors(written).max() < 1e-4


def test_the_head_is_loaded_only_to_speculate(family):
    plain, both = (load_native(family("Qwen3.5").folder, speculate=n).info for n in (0, DEPTH))
    assert (plain.mtp_hidden_size, both.mtp_hidden_size) == (0, HIDDEN)
    assert plain.weight_bytes < both.weight_bytes
    assert plain.block_bytes < both.block_bytes


def agree_with_the_model(tensors):
    """No layer adds anything, so both predict from the last token's embedding alone."""
    for name, tensor in tensors.items():
        if re.search(r"(o_proj|out_proj|down_proj|pre_fc_norm_embedding)\.weight", name):
            tensor.zero_()
    tensors["mtp.fc.weight"] = torch.eye(HIDDEN, 2 * HIDDEN)
    tensors["mtp.norm.weight"] = tensors["model.norm.weight"].clone()


STARTS = {
    "a head that agrees": (lambda tensors: None, "the model's multi-token prediction head"),
    "no head": (lambda tensors: tensors.pop("mtp.fc.weight"), "prompt lookup"),
    "a part of a head": (
        lambda tensors: tensors.pop("mtp.norm.weight"),
        r"head cannot be used: .*mtp\.norm\.weight(.|\n)*prompt lookup",
    ),
}


@pytest.mark.parametrize(("damage", "logged"), STARTS.values(), ids=list(STARTS))
def test_a_replica_says_where_its_drafts_come_from(damage, logged, tmp_path, caplog):
    def edit(tensors):
        agree_with_the_model(tensors)
        damage(tensors)

    caplog.set_level(logging.INFO)
    folder = write_with_head(QWEN3_NEXT, QWEN_NAMES, tmp_path, edit).folder
    store = ModelStore(ModelCache(tmp_path / "cache"), {}, lambda _: None)
    engine = load(RuntimeSettings(model=str(folder), speculate=3), store).engine
    assert re.search(logged, caplog.text)
    run(engine, make_sequence(0, PROMPTS[1], 24, SamplingParams()))
    if "lookup" not in logged:
        assert engine.num_accepted_tokens == engine.num_draft_tokens > 0
