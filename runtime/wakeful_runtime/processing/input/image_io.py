"""Reads the images of a request, for every backend: a URL to a file, and the file to pixels."""

import asyncio
import base64
import binascii
import io
import re
import warnings
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import unquote_to_bytes

from wakeful_api.contract.chat import Image as GivenImage
from wakeful_api.contract.errors import ErrorCode, RequestError, invalid_request
from wakeful_api.contract.limits import Limits

if TYPE_CHECKING:
    from PIL.Image import Image as Pixels

T = TypeVar("T")

# Pillow knows some forty more, and hands one of them to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
# Some processors scale the short side to a fixed length, whatever the long one becomes.
_MAX_ASPECT_RATIO = 200
# No processor keeps more pixels than this, and each makes several copies before it downscales.
_MAX_SIDE = 4096
_WEB_URL = re.compile(r"\s*https?://", re.IGNORECASE)
_DATA_URL = re.compile(r"\s*data:([^,]{0,256}),", re.IGNORECASE)
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


async def read_all(
    images: Sequence[GivenImage],
    process: Callable[[bytes, bool], Awaitable[T]],
    executor: Executor,
    limits: Limits,
    *,
    field: str,
) -> list[T]:
    """Calls `process` with each image's file and `is_coarse`. An error says which image it was."""
    if len(images) > limits.max_images:
        message = f"There are {len(images)} images, and the limit is {limits.max_images}."
        raise invalid_request(message, field)

    async def read(image: GivenImage) -> T:
        return await process(await _read_file(image.url, executor, limits), image.is_coarse)

    tasks = [asyncio.create_task(read(image)) for image in images]
    processed: list[T] = []
    try:
        for task in tasks:
            processed.append(await task)
    except RequestError as error:
        message = f"Image {len(processed) + 1}: {error.problem.message}"
        raise RequestError(error.problem.code, message, field=field) from error
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return processed


async def _read_file(url: str, executor: Executor, limits: Limits) -> bytes:
    max_bytes = limits.max_image_bytes
    if _WEB_URL.match(url):
        from wakeful_api.contract.urls import fetch

        return await fetch(url, max_bytes=max_bytes, timeout_s=limits.max_fetch_seconds)
    return await asyncio.get_running_loop().run_in_executor(executor, decode_url, url, max_bytes)


def too_many_tokens(count: int, limit: int) -> RequestError:
    message = f"It takes {count} tokens, over {limit} (WAKEFUL_MAX_IMAGE_TOKENS)."
    return RequestError(ErrorCode.TOO_LARGE, message)


def decode_url(url: str, max_bytes: int) -> bytes:
    """Accepts a data URL or bare base64, which may be wrapped, unpadded, URL-safe or escaped."""
    header = _DATA_URL.match(url)
    payload = unquote_to_bytes(url[header.end() if header else 0 :].encode(errors="replace"))
    # Some clients send base64 without declaring it. No image's raw bytes are valid base64.
    letters = payload.translate(_URL_SAFE, b" \t\r\n").rstrip(b"=")
    try:
        file = base64.b64decode(letters + b"=" * (-len(letters) % 4), validate=True)
    except binascii.Error as error:
        if not header:
            raise invalid_request("It must be given as a data, http or https URL.") from error
        if "base64" in header[1].lower():
            raise invalid_request("Its data URL does not hold valid base64.") from error
        file = payload
    if len(file) > max_bytes:
        message = f"Its file is over {max_bytes} bytes (WAKEFUL_MAX_IMAGE_BYTES)."
        raise RequestError(ErrorCode.TOO_LARGE, message)
    return file


def decode(file: bytes, max_pixels: int) -> "Pixels":
    """Returns the first frame as a viewer would show it: upright, in RGB, and on white."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    # Pillow checks this wherever it learns a size, but only warns until that is twice as large.
    Image.MAX_IMAGE_PIXELS = -(-max_pixels // 2)
    # Warnings about a client's file do not belong in the replica's log.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    try:
        image = Image.open(io.BytesIO(file), formats=_FORMATS)
        if image.width * image.height > max_pixels:
            raise Image.DecompressionBombError
        image.load()
    except Image.DecompressionBombError as error:
        message = f"It has over {max_pixels} pixels (WAKEFUL_MAX_IMAGE_PIXELS)."
        raise RequestError(ErrorCode.TOO_LARGE, message) from error
    except UnidentifiedImageError as error:
        raise invalid_request(
            f"It is not a file of a known format: {', '.join(_FORMATS)}."
        ) from error
    except MemoryError:
        raise
    # Pillow's decoders raise OSError, SyntaxError, ValueError, struct.error and more.
    except Exception as error:
        raise invalid_request(f"Its file is damaged ({error}).") from error
    if max(image.size) > _MAX_ASPECT_RATIO * min(image.size):
        raise invalid_request(f"One of its sides is over {_MAX_ASPECT_RATIO} times the other.")
    # A viewer still shows an image whose EXIF data is broken.
    with suppress(Exception):
        ImageOps.exif_transpose(image, in_place=True)
    pixels = _to_rgb(image)
    factor = -(-max(pixels.size) // _MAX_SIDE)
    return pixels.reduce(factor) if factor > 1 else pixels


def _to_rgb(image: "Pixels") -> "Pixels":
    from PIL import Image

    if image.mode.startswith("I;16"):
        # Converting would clip all but the darkest values to white.
        image = image.convert("I").point(lambda value: value / 257)
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    image, background = image.convert("RGBA"), Image.new("RGB", image.size, "white")
    background.paste(image, mask=image)
    return background
