"""Splits a script into statements of sqlglot tokens, as strictly as GoogleSQL does."""

import re
from dataclasses import dataclass
from typing import Any

import sqlglot
from local_bigquery.errors import BigQueryError, syntax_error
from local_bigquery.sql.dialect import BigQueryDialect
from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from sandbox.bigquery.errors import invalid_query

_ESCAPE = re.compile(
    rb"\\([0-3][0-7]{2}|[xX][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)", re.S
)
_SIMPLE_ESCAPES = dict(zip(b"abfnrtv\\?\"'`", b"\a\b\f\n\r\t\v\\?\"'`", strict=True))
_QUOTED = (TokenType.STRING, TokenType.BYTE_STRING, TokenType.IDENTIFIER)


class _Parser(BigQueryDialect.Parser):  # type: ignore[misc]
    # local-bigquery would narrow some BIGNUMERIC literals, and refuse the lowest.
    TYPE_LITERAL_PARSERS = BigQueryDialect.Parser.TYPE_LITERAL_PARSERS | {
        exp.DataType.Type.BIGDECIMAL: lambda _, text, kind: exp.Cast(this=text, to=kind)
    }

    def _parse_cast(self, *args: Any, **kwargs: Any) -> Any:
        """local-bigquery takes the element of `RANGE<DATE>` for a parameter."""
        start = self._index
        try:
            return super()._parse_cast(*args, **kwargs)
        except BigQueryError:
            if not (self._type and self._type.is_type(exp.DataType.Type.RANGE)):
                raise
        self._retreat(start)
        return super(BigQueryDialect.Parser, self)._parse_cast(*args, **kwargs)


@dataclass(frozen=True)
class Source:
    """A run of tokens, and the script that their positions refer to."""

    tokens: list[Token]
    script: str

    @property
    def text(self) -> str:
        return self.script[self.tokens[0].start : self.tokens[-1].end + 1]

    def parse(self) -> exp.Expr:
        try:
            tree: exp.Expr = _Parser(dialect=BigQueryDialect).parse(self.tokens, self.script)[0]
        except sqlglot.errors.SqlglotError as error:
            raise invalid_query(syntax_error(error, self.script).message) from error
        return tree


def split_script(script: str) -> list[Source]:
    try:
        tokens = BigQueryDialect().tokenize(script)
    except sqlglot.errors.SqlglotError as error:
        raise invalid_query(syntax_error(error, script).message) from error
    statements: list[list[Token]] = [[]]
    for token in tokens:
        token.comments = []
        if token.token_type == TokenType.SEMICOLON:
            statements.append([])
            continue
        if token.token_type in _QUOTED:
            token.text = _unquote(script[token.start : token.end + 1], token)
        statements[-1].append(token)
    if not any(statements):
        raise invalid_query("Syntax error: Unexpected end of script")
    return [Source(statement, script) for statement in statements if statement]


def parse_sql(text: str) -> exp.Expr:
    """One statement or expression."""
    statements = split_script(text)
    if len(statements) > 1:
        raise invalid_query('Syntax error: Expected end of input but got ";"')
    return statements[0].parse()


def _unquote(written: str, token: Token) -> str:
    """sqlglot lets bad escapes and raw newlines through. Bytes come back as hexadecimal."""
    is_bytes = token.token_type == TokenType.BYTE_STRING
    written = written[1:] if is_bytes else written
    quote = written[:3] if written[:3] in ("'''", '"""') else written[0]
    body = written[len(quote) : -len(quote)].encode()
    if len(quote) == 1 and re.search(f"[\n\r{quote}]".encode(), _ESCAPE.sub(b"", body)):
        raise invalid_query(f"Syntax error: Unclosed string literal at [{token.line}:{token.col}]")

    def unescape(match: re.Match[bytes]) -> bytes:
        code = match[1]
        if code[0] in _SIMPLE_ESCAPES:
            return bytes([_SIMPLE_ESCAPES[code[0]]])
        if len(code) == 1:
            shown = code.decode(errors="replace")
            raise invalid_query(f"Syntax error: Illegal escape sequence: \\{shown}")
        number = int(code, 8) if code.isdigit() else int(code[1:], 16)
        return bytes([number]) if is_bytes else chr(number).encode()

    decoded = _ESCAPE.sub(unescape, body)
    return decoded.hex() if is_bytes else decoded.decode()
