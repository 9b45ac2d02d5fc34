"""The API's description, made from the same types that it reads and writes."""

from typing import Any

import msgspec

from listener import __version__
from listener.web.questions import QUESTIONS, Question

PREFIX = "/api/v1"
_REFERENCE = "#/components/schemas/{name}"
_ERRORS = {
    "400": "A parameter is wrong.",
    "401": "The token is missing or wrong.",
    "403": "The address or the Host header is not allowed, or the database role may not read it.",
    "404": "Nothing like that is recorded.",
    "503": "The database is away, or holds no history yet.",
    "504": "The time limit has passed.",
}


class Error(msgspec.Struct):
    error: str


def description() -> dict[str, Any]:
    types = [Error, *(question.gives for question in QUESTIONS)]
    (error, *answers), schemas = msgspec.json.schema_components(types, ref_template=_REFERENCE)
    refusals = {status: _response(meaning, error) for status, meaning in _ERRORS.items()}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "alloclog",
            "version": __version__,
            "description": "Read-only. Within version 1, paths, parameters and fields are only ever added.",
        },
        "servers": [{"url": "."}],
        "security": [{}, {"bearer": []}, {"basic": []}],
        "paths": {
            f"/{question.name}": {
                "get": {
                    "operationId": question.name,
                    "summary": question.summary,
                    "parameters": _parameters(question),
                    "responses": {"200": _response("The answer.", answer), **refusals},
                }
            }
            for question, answer in zip(QUESTIONS, answers, strict=True)
        },
        "components": {
            "schemas": schemas,
            "securitySchemes": {scheme: {"type": "http", "scheme": scheme} for scheme in ("bearer", "basic")},
        },
    }


def _response(meaning: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": meaning, "content": {"application/json": {"schema": schema}}}


def _parameters(question: Question) -> list[dict[str, Any]]:
    _, schemas = msgspec.json.schema_components([question.takes], ref_template="{name}")
    own, found = schemas[question.takes.__name__], []
    for name, schema in own["properties"].items():
        # A query has no null: what is not wanted is left out.
        plain = next((choice for choice in schema.get("anyOf", ()) if choice != {"type": "null"}), schema)
        plain = {"type": "string", "enum": schemas[plain["$ref"]]["enum"]} if "$ref" in plain else plain
        said = {"description": schema["description"]} if "description" in schema else {}
        found.append({"name": name, "in": "query", "required": name in own["required"], **said, "schema": plain})
    return found
