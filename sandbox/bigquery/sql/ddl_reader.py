"""Reads DDL from sqlglot's tokens. sqlglot's parser gives up on much of BigQuery's DDL."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from sandbox.bigquery.errors import BigQueryError, Json, invalid_query, unsupported
from sandbox.bigquery.sql.lexer import Source
from sandbox.bigquery.storage.schema import Field, Schema, legacy_type

_PATH = re.compile(r"(?:`[^`]*`|[\w\-.$@])+")
_OPENING = (TokenType.L_PAREN, TokenType.L_BRACKET)
_CLOSING = (TokenType.R_PAREN, TokenType.R_BRACKET)


class DdlReader:
    def __init__(self, source: Source, evaluate: Callable[[exp.Expr], Any]) -> None:
        self._tokens, self._script = source.tokens, source.script
        self._evaluate = evaluate
        self._next = 0

    def _word(self, index: int) -> str:
        """As written, so that quoted text is never taken for a keyword."""
        if index >= len(self._tokens):
            return ""
        token = self._tokens[index]
        return " ".join(self._script[token.start : token.end + 1].upper().split())

    def accept(self, phrase: str) -> bool:
        seen, index = "", self._next
        while len(seen) < len(phrase) and index < len(self._tokens):
            seen, index = f"{seen} {self._word(index)}".lstrip(), index + 1
        if seen == phrase:
            self._next = index
        return seen == phrase

    def accept_any(self, *phrases: str) -> str | None:
        return next((phrase for phrase in phrases if self.accept(phrase)), None)

    def expect(self, phrase: str) -> None:
        if not self.accept(phrase):
            raise self.unexpected(f'"{phrase}"')

    def expect_end(self) -> None:
        if self._next < len(self._tokens):
            raise self.unexpected("end of input")

    def unexpected(self, wanted: str) -> BigQueryError:
        found = self._word(self._next) or "end of script"
        return invalid_query(f"Syntax error: Expected {wanted} but got {found}")

    def identifier(self) -> str:
        if not re.match(r"`|[A-Z_]\w*$", self._word(self._next), re.ASCII):
            raise self.unexpected("identifier")
        self._next += 1
        token = self._tokens[self._next - 1]
        quoted = token.token_type == TokenType.IDENTIFIER
        return token.text if quoted else self._script[token.start : token.end + 1]

    def path(self) -> list[str]:
        """From the text, because `my-project-1.d.t` is cut into arbitrary tokens."""
        at_end = self._next >= len(self._tokens)
        match = None if at_end else _PATH.match(self._script, self._tokens[self._next].start)
        if match is None:
            raise self.unexpected("a name")
        while self._next < len(self._tokens) and self._tokens[self._next].start < match.end():
            self._next += 1
        return match[0].replace("`", "").split(".")

    def until(self, *stops: str) -> Source:
        """Everything before the first of `stops` that is outside brackets."""
        first, depth = self._next, 0
        while self._next < len(self._tokens) and (depth or self._word(self._next) not in stops):
            kind = self._tokens[self._next].token_type
            depth += (kind in _OPENING) - (kind in _CLOSING)
            self._next += 1
        if first == self._next:
            raise self.unexpected("an expression")
        return Source(self._tokens[first : self._next], self._script)

    def separated[T](self, item: Callable[[], T]) -> list[T]:
        items = [item()]
        while self.accept(",") and self._word(self._next) != ")":
            items.append(item())
        return items

    def options(self) -> Json:
        if not self.accept("OPTIONS"):
            return {}
        self.expect("(")
        if self.accept(")"):
            return {}
        options = dict(self.separated(self._option))
        self.expect(")")
        return options

    def _option(self) -> tuple[str, Any]:
        name = self.identifier().lower()
        self.expect("=")
        return name, self._evaluate(self.until(",", ")").parse())

    def columns(self) -> Schema:
        if not self.accept("("):
            return ()
        columns = self.separated(self._column_or_key)
        self.expect(")")
        return tuple(column for column in columns if column is not None)

    def _column_or_key(self) -> Field | None:
        if self.accept_any("PRIMARY KEY", "FOREIGN KEY"):
            self.until(",", ")")  # never enforced, so nothing depends on it
            return None
        return self.column()

    def column(self) -> Field:
        return self.column_schema(self.identifier())

    def column_schema(self, name: str) -> Field:
        field = self._type(name)
        if self.accept_any("DEFAULT", "COLLATE"):
            raise unsupported("column defaults and collations")
        self.accept("PRIMARY KEY NOT ENFORCED")
        if self.accept("NOT NULL"):
            if field.repeated:
                raise invalid_query(f"NOT NULL cannot be applied to ARRAY field '{name}'")
            field = replace(field, mode="REQUIRED")
        return with_column_options(field, self.options())

    def _type(self, name: str) -> Field:
        kind = self.identifier().upper()
        if kind in ("ARRAY", "STRUCT", "RANGE"):
            self.expect("<")
            if kind == "STRUCT":
                field = Field(name, "RECORD", fields=tuple(self.separated(self.column)))
            elif kind == "RANGE":
                field = Field(name, kind, range_element=self.identifier().upper())
            elif (element := self.column_schema(name)).repeated:
                raise invalid_query("Arrays of arrays are not supported")
            else:
                field = replace(element, mode="REPEATED")
            self.expect(">")
            return field
        field = Field(name, legacy_type(kind))
        if not self.accept("("):
            return field
        first, *rest = self.separated(lambda: int(self.until(",", ")").text))
        self.expect(")")
        if field.type in ("STRING", "BYTES"):
            return replace(field, extra={"maxLength": str(first)})
        return replace(field, precision=first, scale=rest[0] if rest else None)


def with_column_options(field: Field, options: Json) -> Field:
    if unknown := options.keys() - {"description"}:
        raise unsupported(f"the column option {min(unknown)}")
    return replace(field, extra={k: v for k, v in (field.extra | options).items() if v is not None})
