"""Asking the client for input: the function stops, and is run again with the answers.

A client with a session is sent each question as a request. A stateless client gets the questions
as a result, and repeats its request with the answers. It carries its earlier answers in
``requestState``, which is signed but not encrypted.
"""

from __future__ import annotations

import base64
import hmac
import json
import time
from collections.abc import Callable
from typing import Any

from mcpkit.errors import MISSING_CAPABILITY, ConfigError, RemoteError, ToolError
from mcpkit.protocol.codec import encode
from mcpkit.schema import Schema
from mcpkit.server.caller import CallerInfo, invalid_params
from mcpkit.server.users import lasting_name
from mcpkit.types import Json, as_object

MAX_ROUNDS = 100
_STATE_VERSION = "1"
_STATE_SECONDS = 3600
_CAPABILITY_FOR = {
    "elicitation/create": "elicitation",
    "sampling/createMessage": "sampling",
    "roots/list": "roots",
}


class InputNeeded(BaseException):
    """Unwinds a function that lacks answers. Its own `except Exception` must not catch this."""

    def __init__(self, questions: dict[str, Json], answers: Json) -> None:
        self.questions = questions
        self.answers = answers  # those that it has used, and will need again


def with_input(
    attempt: Callable[[Json], Json], method: str, params: Json, caller: CallerInfo
) -> Json:
    """The result of `attempt(answers)`, or the `input_required` that will bring more answers."""
    if not caller.stateless:
        return _ask_in_session(attempt, caller)
    answers, key = params.get("inputResponses", {}), caller.signing_key
    if not isinstance(answers, dict):
        raise invalid_params("inputResponses is not an object")
    if (state := params.get("requestState")) is not None:
        if not (isinstance(state, str) and key):
            raise invalid_params("requestState is not one that this server made")
        answers = {**answers, **_verify(state, key, _subject(method, params, caller))}
    try:
        return attempt(answers)
    except InputNeeded as needed:
        result: Json = {"resultType": "input_required", "inputRequests": needed.questions}
        answers = needed.answers
    if key:
        result["requestState"] = _sign(answers, key, _subject(method, params, caller))
    elif answers:
        raise RemoteError(
            "The server cannot ask twice in one request unless wsgi() is given secret_key="
        )
    return result


def _ask_in_session(attempt: Callable[[Json], Json], caller: CallerInfo) -> Json:
    answers: Json = {}
    for _ in range(MAX_ROUNDS):
        try:
            return attempt(answers)
        except InputNeeded as needed:
            assert caller.ask  # `check_question` has raised otherwise
            for key, question in needed.questions.items():
                answers[key] = caller.ask(question["method"], question["params"])
    raise RemoteError(f"The server asked for input {MAX_ROUNDS} times over")


def check_question(question: Json, caller: CallerInfo) -> None:
    """Raise if the client cannot be asked this."""
    method = question["method"]
    if method not in _CAPABILITY_FOR:
        raise ValueError(f"A client can be asked {', '.join(_CAPABILITY_FOR)}; not {method}")
    if not (caller.stateless or caller.ask):
        raise ToolError(f"This needs {method}, which here takes a client of MCP 2026-07-28.")
    if missing := _missing_capability(question, caller):
        message = f"This needs {method}, which the client does not offer."
        if not caller.stateless:
            raise ToolError(message)
        raise RemoteError(message, code=MISSING_CAPABILITY, data={"requiredCapabilities": missing})


def _missing_capability(question: Json, caller: CallerInfo) -> Json | None:
    """What the client would have to declare to be asked this; None if it has."""
    name, params = _CAPABILITY_FOR[question["method"]], question["params"]
    declared = caller.capabilities.get(name)
    part = None
    if name == "elicitation":
        part = params.get("mode", "form")
        if declared == {}:  # a client that names no mode takes forms
            declared = {"form": {}}
    elif "tools" in params:
        part = "tools"
    if isinstance(declared, dict) and (part is None or part in declared):
        return None
    if not part or (part == "form" and not declared):
        return {name: {}}
    return {name: {part: {}}}


def check_answer(question: Json, answer: Any) -> None:
    """Raise unless `answer` is one to `question`, so that functions can trust its form."""
    method, fields, problem = question["method"], as_object(answer), None
    if method == "roots/list":
        roots = fields.get("roots")
        if not isinstance(roots, list) or not all("uri" in as_object(root) for root in roots):
            problem = "it has no list of roots"
    elif method == "sampling/createMessage":
        if not isinstance(fields.get("content"), (dict, list)):
            problem = "it has no content"
    elif fields.get("action") not in ("accept", "decline", "cancel"):
        problem = "it has no action"
    elif fields["action"] == "accept" and (schema := question["params"].get("requestedSchema")):
        problem = Schema(schema, trusted=True).problem(fields.get("content") or {})
    if problem:
        raise invalid_params(f"Invalid answer to {method}: {problem}")


def signing_key(secret: str | bytes) -> bytes:
    """The key that signs states, from a user's `secret_key=`. Raises ConfigError."""
    if not (secret and isinstance(secret, (str, bytes))):
        raise ConfigError("secret_key= takes text or bytes. Make it with secrets.token_hex().")
    # A derived key, because the secret often signs the site's cookies too.
    data = secret.encode() if isinstance(secret, str) else secret
    return hmac.digest(data, b"mcpkit request state", "sha256")


def _subject(method: str, params: Json, caller: CallerInfo) -> Any:
    """The request and user that a state is signed for, so that no other can reuse it."""
    user = lasting_name(caller.account)
    if user is None and caller.account is not None:  # its token stands in for such a user
        user = (caller.environ or {}).get("HTTP_AUTHORIZATION")
    return [method, params.get("name"), params.get("uri"), params.get("arguments") or {}, user]


def _sign(answers: Json, key: bytes, subject: Any) -> str:
    body = base64.urlsafe_b64encode(encode(answers)).decode()
    payload = f"{_STATE_VERSION}.{int(time.time()) + _STATE_SECONDS}.{body}"
    return f"{payload}.{_signature(payload, key, subject)}"


def _verify(state: str, key: bytes, subject: Any) -> Json:
    """The answers in `state`. Raises RemoteError unless it was signed for this `subject`."""
    payload, _, signature = state.rpartition(".")
    if not (state.isascii() and hmac.compare_digest(signature, _signature(payload, key, subject))):
        raise invalid_params("requestState was altered, or is for another request or server")
    version, expiry, body = payload.split(".", 2)
    if version != _STATE_VERSION or int(expiry) < time.time():
        raise invalid_params("requestState has expired. Start the request again")
    answers: Json = json.loads(base64.urlsafe_b64decode(body))
    return answers


def _signature(payload: str, key: bytes, subject: Any) -> str:
    signed = json.dumps([payload, subject], sort_keys=True).encode()
    return hmac.digest(key, signed, "sha256").hex()
