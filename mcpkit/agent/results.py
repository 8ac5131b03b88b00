"""Turning whatever a tool returned, or raised, into text and images that a model's API takes."""

from __future__ import annotations

import json
from typing import Any

from mcpkit.agent.images import as_image
from mcpkit.errors import InvalidResult, MCPError, ToolError
from mcpkit.journal.outcomes import outcome_of_error, outcome_of_result
from mcpkit.types import Content, Json, ToolResult, as_object

CHECK_FIRST = "It may or may not have taken effect: check before repeating it."
NOT_APPROVED = "Not run. It needs approval, and nobody has given that."
WITHHELD = "The tool ran, but the run ended before its result was recorded."


def text_result(text: str, *, is_error: bool = False) -> ToolResult:
    return ToolResult(content=[{"type": "text", "text": text}], isError=is_error)


def failure(text: str) -> ToolResult:
    return text_result(text, is_error=True)


def result_of_error(error: BaseException) -> ToolResult:
    if isinstance(error, ToolError) and isinstance(error.result, dict) and not may_have_run(error):
        return ToolResult(error.result)
    text = str(error) if isinstance(error, MCPError) else f"{type(error).__name__}: {error}"
    return failure(f"{text} {CHECK_FIRST}" if may_have_run(error) else text)


def may_have_run(error: BaseException) -> bool:
    """Whether a call that failed so may have taken effect all the same."""
    return outcome_of_error(error, had_task=False).status == "unknown"


def error_if_unknown(result: object) -> ToolError | None:
    """The error for a result that leaves its outcome open, as ``check=False`` lets one through."""
    if not (isinstance(result, ToolResult) and outcome_of_result(result).status == "unknown"):
        return None
    error = ToolError(result.text, result=result)
    error.outcome_unknown = True
    return error


def for_model(result: ToolResult) -> tuple[str, list[Json]]:
    """The text and the images of a result. What no API takes is named in the text instead."""
    text, images = text_and_images(result.content)
    if result.structured is not None and not _repeats_content(result):
        text = f"{text}\n{json.dumps(result.structured, ensure_ascii=False)}".lstrip("\n")
    # Such as that an approver in a MEW space has changed the arguments.
    if isinstance(note := as_object(result.get("_meta")).get("mcpkit/note"), str):
        text = f"{text}\n{note}".lstrip("\n")
    return text if text.strip() else "[No output]", images


def text_and_images(content: list[Content]) -> tuple[str, list[Json]]:
    lines, images = [], []
    for piece in content:
        if piece.type == "text":
            lines.append(piece.text)
        elif piece.text:
            lines.append(f"{_label('Resource', piece)}\n{piece.text}")
        elif piece.type == "resource_link":
            lines.append(_label("Link to a resource", piece))
        elif image := _image(piece):
            lines.append(_label("Image", piece))
            images.append(image)
        else:
            lines.append(_label(f"Content of type {piece.type} that cannot be shown", piece))
    return "\n".join(lines), images


def _label(kind: str, piece: Content) -> str:
    facts = (piece.get("name"), piece.uri, piece.mime_type, piece.get("description"))
    told = ", ".join(str(fact) for fact in facts if fact)
    return f"[{kind}: {told}]" if told else f"[{kind}]"


def _image(piece: Content) -> Json | None:
    try:
        is_image = piece.type == "image" or (piece.mime_type or "").startswith("image/")
        return as_image(piece.data or b"", piece.mime_type) if is_image else None
    except InvalidResult:
        return None


def _repeats_content(result: ToolResult) -> bool:
    """Servers mostly send their data twice, often wrapped in an object of one member."""
    shown: list[Any] = [result.text, result.get("content")]
    try:
        shown.append(ToolResult(content=result.get("content")).json())
    except InvalidResult:
        shown.append([piece.text for piece in result.content])
    data = result.structured
    wrapped = list(data.values()) if isinstance(data, dict) and len(data) == 1 else []
    return bool(result.content) and any(form in shown for form in (data, *wrapped))
