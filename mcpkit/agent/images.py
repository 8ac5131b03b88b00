"""Keeping images within what models' APIs take. The limits are the strictest of the large APIs.

An image stays in its conversation, so one that an API refuses would fail every later request.
"""

from __future__ import annotations

import base64
import contextlib
import os
import re
import struct
from collections.abc import Sequence

from mcpkit.errors import ConfigError
from mcpkit.text import excerpt
from mcpkit.types import Content, Json

ImageSource = str | os.PathLike[str] | bytes | Content

LIMITS = "PNG, JPEG, GIF or WebP of up to 3.75 MB and 8,000 pixels a side"

_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_MAX_BYTES = 3_750_000  # 5 MB once encoded
_MAX_SIDE = 8000
# In one request: 20 images of any size, or 100 small ones, and less than 20 MB of base64.
_MAX_LARGE, _MAX_SMALL, _SMALL_SIDE = 20, 100, 2000
_MAX_ENCODED = 19_000_000
# SVG or HTML, JSON, PDF, BMP, TIFF, and HEIC or AVIF.
_OTHER_FORMAT = re.compile(rb"\s*[<{]|%PDF|BM|II\*\0|MM\0\*|....ftyp", re.DOTALL)
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_MAX_SEGMENTS = 1000
_LEFT_OUT = "\n[An image was left out, to keep within the model's limits.]"


def as_image(data: bytes, label: str | None = None) -> Json | None:
    """An image as a history holds it, or None if it is not within `LIMITS`.

    Its type comes from its bytes. `label` counts only if they are of no known format.
    """
    if described := _describe(data, label):
        return {"mime_type": described[0], "data": base64.b64encode(data).decode()}
    return None


def read_image(source: ImageSource) -> Json:
    """An image of a user's prompt. Raises ConfigError for one that cannot be sent."""
    if isinstance(source, str | os.PathLike):
        name = f'The image "{excerpt(os.fspath(source))}"'
        try:
            with open(source, "rb") as file:
                data = file.read(_MAX_BYTES + 1)
        except OSError as error:
            raise ConfigError(f"{name} cannot be read: {error.strerror}.") from None
    elif isinstance(source, Content | bytes):
        name, data = "An image", source if isinstance(source, bytes) else source.data or b""
    else:
        raise ConfigError(f"An image is a path, bytes or a Content, not {type(source).__name__}.")
    if (image := as_image(data)) is None:
        raise ConfigError(f"{name} is not {LIMITS}.")
    return image


def within_limits(messages: Sequence[Json]) -> list[Json]:
    """The messages with the newest images that fit in one request, and a note for each other."""
    fitted = list(messages)
    count = encoded = longest = 0
    for index in reversed(range(len(fitted))):
        kept: list[Json] = []
        for image in reversed(fitted[index].get("images", ())):
            size, described = len(image["data"]), None
            if count < _MAX_SMALL and encoded + size <= _MAX_ENCODED:
                with contextlib.suppress(ValueError):  # it is not base64
                    described = _describe(base64.b64decode(image["data"]), image["mime_type"])
            if described and (count < _MAX_LARGE or max(longest, described[1]) <= _SMALL_SIDE):
                count, encoded, longest = count + 1, encoded + size, max(longest, described[1])
                kept.insert(0, {**image, "mime_type": described[0]})
        fitted[index] = with_images(fitted[index], kept)
    return fitted


def with_images(message: Json, kept: list[Json]) -> Json:
    """`message` with only these of its images, and a note for each other."""
    if not message.get("images"):
        return message
    notes = _LEFT_OUT * (len(message["images"]) - len(kept))
    return {**message, "content": message["content"] + notes, "images": kept}


def data_url(image: Json) -> str:
    return f"data:{image['mime_type']};base64,{image['data']}"


def _describe(data: bytes, label: str | None) -> tuple[str, int] | None:
    """The type and the longer side of an image that is within `LIMITS`."""
    if not 0 < len(data) <= _MAX_BYTES or _OTHER_FORMAT.match(data):
        return None
    try:
        if data.startswith(b"\x89PNG\r\n\x1a\n"):
            kind, sides = "image/png", struct.unpack_from(">II", data, 16)
        elif data.startswith(b"\xff\xd8\xff"):
            kind, sides = "image/jpeg", _jpeg_sides(data)
        elif data.startswith((b"GIF87a", b"GIF89a")):
            kind, sides = "image/gif", struct.unpack_from("<HH", data, 6)
        elif data.startswith(b"RIFF") and data[8:12] == b"WEBP":
            kind, sides = "image/webp", _webp_sides(data)
        else:
            return (label, 0) if label and label in _TYPES else None
    except struct.error:  # it ends within its header
        return None
    return (kind, max(sides)) if min(sides) > 0 and max(sides) <= _MAX_SIDE else None


def _jpeg_sides(data: bytes) -> tuple[int, ...]:
    offset = 2
    for _ in range(_JPEG_MAX_SEGMENTS):
        marker, length = struct.unpack_from(">xBH", data, offset)
        if marker in _JPEG_FRAMES:
            return struct.unpack_from(">HH", data, offset + 5)
        offset += 1 if marker == 0xFF else 2 + length  # 0xFF is padding
    return 0, 0


def _webp_sides(data: bytes) -> tuple[int, ...]:
    if data[12:16] == b"VP8X":  # extended: 24 bits each, less one
        return tuple(int.from_bytes(side, "little") + 1 for side in (data[24:27], data[27:30]))
    if data[12:16] == b"VP8L":  # lossless: 14 bits each, less one
        [bits] = struct.unpack_from("<I", data, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    return tuple(side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
