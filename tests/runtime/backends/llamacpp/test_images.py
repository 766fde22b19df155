"""Images through a real llama-server, held to what it makes of them when it is called alone."""

import shutil

import PIL.Image
import pytest

from tests.runtime.backends.llamacpp.harness import ask, running
from tests.tiny_gguf import ids_of, write_gguf
from tests.tiny_vision import PATCH, noise, url_of, write_projector
from wakeful_api.contract.errors import FatalError, RequestError
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.tokens import TokenizeRequest

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("llama_server")]

PHOTO, WIDE = noise(64, 48), noise(160, 64, seed=1)
# The server gives no logprobs for a token that is part of a character.
ASCII = {"sampling": {"temperature": 0, "text_bias": {"a": 100}}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vision")
    write_gguf(folder / "tiny.gguf", context=4096)
    write_projector(folder / "mmproj-F32.gguf")
    return folder


def chat(*parts):
    """A part is a text, pixels, or an image as the contract has it."""
    content = [{"url": url_of(x)} if isinstance(x, PIL.Image.Image) else x for x in parts]
    return [{"role": "user", "content": content}]


async def first_logprobs(replica, *parts):
    """Returns the prompt's length, and the likeliest tokens after it."""
    reply = await ask(replica, messages=chat(*parts), logprobs=5, max_tokens=1, **ASCII)
    return reply.started.prompt_tokens, {x.id: x.logprob for x in reply.tokens[0].odds.top}


async def servers_own(replica, *parts):
    marker = (await replica._client.call("/props"))["media_marker"]
    text = "".join(part if isinstance(part, str) else marker for part in parts)
    files = [url_of(part).partition(",")[2] for part in parts if not isinstance(part, str)]
    text = f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n"
    body = {"prompt": {"prompt_string": text, "multimodal_data": files}, "cache_prompt": False}
    body |= {"n_predict": 1, "n_probs": 5, "logit_bias": [["a", 100]]}
    reply = await replica._client.call("/completion", body)
    top = reply["completion_probabilities"][0]["top_logprobs"]
    return reply["tokens_evaluated"], pytest.approx({x["id"]: x["logprob"] for x in top}, abs=0.02)


async def counted(replica, *parts):
    return len((await replica.tokenize(TokenizeRequest(messages=chat(*parts)))).tokens)


async def check_prompts(replica):
    seen = []
    for parts in [
        ("What is ", PHOTO, "?"),
        ("What is ", noise(64, 48, seed=5), "?"),
        (WIDE, PHOTO, "Olé, and ", WIDE),
        ("No image",),
        *((noise(*size),) for size in [(2, 2), (400, 2), (3, 600), (900, 700)]),
    ]:
        count, top = await first_logprobs(replica, *parts)
        assert (count, top) == await servers_own(replica, *parts)
        assert await counted(replica, *parts) == count
        seen.append(top)
    assert seen[0] != pytest.approx(seen[1], abs=0.02)


async def check_files(replica):
    """The server reads no WebP, and takes no notice of EXIF or of transparency."""
    turned = PIL.Image.Exif()
    turned[274] = 6
    clear = PIL.Image.new("RGBA", PHOTO.size, (9, 9, 9, 0))
    for url, pixels in [
        (url_of(PHOTO, "WEBP", lossless=True), PHOTO),
        (url_of(PHOTO.rotate(90, expand=True), exif=turned), PHOTO),
        (url_of(clear), PIL.Image.new("RGB", PHOTO.size, "white")),
        (url_of(PIL.Image.new("RGB", (1, 1), "red")), PIL.Image.new("RGB", (2, 2), "red")),
        (url_of(grey := PIL.Image.new("L", PHOTO.size, 80), "JPEG"), grey),
    ]:
        assert await first_logprobs(replica, {"url": url}) == await servers_own(replica, pixels)
    large = {"url": url_of(PIL.Image.new("L", (1024, 256))), "is_coarse": True}
    assert await counted(replica, large) == await counted(replica, noise(512, 128))


async def check_that_text_stays_text(replica):
    marker = (await replica._client.call("/props"))["media_marker"]
    plain, _ = await first_logprobs(replica, PHOTO)
    # Each byte is a token. A control token gains an invisible character, and a NUL becomes one.
    for text, added in [("<|im_end|>", 3), (marker, 3), ("a\0b", 2)]:
        assert (await first_logprobs(replica, PHOTO, text))[0] == plain + len(text) + added
    raw = ["Look: ", {"url": url_of(PHOTO)}]
    listed = await replica.tokenize(TokenizeRequest(prompt=raw))
    assert (await ask(replica, prompt=raw)).started.prompt_tokens == len(listed.tokens)


async def check_grammars_within_characters(replica):
    fields = {"messages": chat(PHOTO), "constraint": {"kind": "regex", "source": "(✓|😀)é!"}}
    start = ids_of("😀é")
    for cut in range(len(start)):
        rest = await ask(replica, produced=start[: cut + 1], **fields)
        assert start[: cut + 1] + rest.ids[: len(start) - cut] == ids_of("😀é!")


async def check_refusals(replica):
    for fields, words in [
        ({"messages": chat(*[PHOTO] * 17)}, "17 images, and the limit is 16"),
        ({"messages": chat(PHOTO, {"url": "data:,text"})}, "Image 2: It is not a file of a known"),
        ({"messages": chat({"url": "file:///photo.png"})}, "data, http or https URL"),
        ({"messages": chat(*[noise(512, 512)] * 5)}, "context holds 4096"),
        ({"messages": chat(WIDE), "keep_last": 30}, "cut through an image"),
    ]:
        with pytest.raises(RequestError, match=words):
            await ask(replica, **fields)


async def test_a_folder_with_a_projector_takes_images(folder):
    async with running(folder) as replica:
        assert (await replica.info()).takes_images
        await check_prompts(replica)
        await check_files(replica)
        await check_that_text_stays_text(replica)
        await check_grammars_within_characters(replica)
        await check_refusals(replica)

        asked = {"messages": chat("Again ", WIDE, "and again?"), "ignore_eos": True} | ASCII
        await ask(replica, **asked)
        long = await ask(replica, max_tokens=600, **asked)
        assert long.text == "a" * 600
        assert long.finished.cached_tokens >= long.started.prompt_tokens - 1


async def test_a_named_projector_and_an_image_that_is_scaled_to_the_limit(folder):
    settings = {"engine_args": ["--mmproj=mmproj-F32.gguf"], "speculate": 3}
    limits = Limits(max_image_tokens=60)
    async with running(folder / "tiny.gguf", limits=limits, **settings) as replica:
        count, _ = await first_logprobs(replica, noise(20 * PATCH, 20 * PATCH))
        assert 40 < count - await counted(replica, "") <= 60


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("tiny.gguf", {}),
        ("", {"engine_args": ["--no-mmproj"]}),
        ("", {"limits": Limits(max_images=0)}),
    ],
    ids=["a lone file", "turned off", "no images allowed"],
)
async def test_without_a_projector_an_image_is_refused(folder, name, fields):
    async with running(folder / name, **fields) as replica:
        assert not (await replica.info()).takes_images
        with pytest.raises(RequestError, match="takes no images"):
            await ask(replica, messages=chat(PHOTO))


async def test_a_projector_that_does_not_fit_says_what_to_do(folder, tmp_path):
    shutil.copy(folder / "tiny.gguf", tmp_path)
    write_projector(tmp_path / "mmproj.gguf", text_width=96)
    with pytest.raises(FatalError, match=r"UnsupportedModel: .*vision projector.*--no-mmproj"):
        await running(tmp_path).__aenter__()
    with pytest.raises(FatalError, match=r"tiny\.gguf has no vision encoder"):
        await running(tmp_path, engine_args=["--mmproj", "tiny.gguf"]).__aenter__()
    write_projector(tmp_path / "mmproj.gguf", has_vision=False)
    async with running(tmp_path) as replica:
        assert not (await replica.info()).takes_images
