"""Splits a stream of Thrift's binary protocol into messages. Unframed, it has no lengths."""

import asyncio
from dataclasses import dataclass

STOP, STRING, STRUCT, MAP, SET, LIST = 0, 11, 12, 13, 14, 15
FIXED_WIDTHS = {2: 1, 3: 1, 4: 8, 6: 2, 8: 4, 10: 8}  # bool, byte, double, i16, i32, i64
VERSION_1 = 0x8001
ONEWAY = 4


class ProtocolError(Exception):
    pass


@dataclass
class Message:
    name: str
    expects_reply: bool
    strings: list[str]
    raw: bytes


class MessageReader:
    def __init__(self, stream: asyncio.StreamReader) -> None:
        self._stream = stream
        self._buffer = bytearray()
        self._position = 0
        self._strings: list[str] = []

    async def read(self) -> Message:
        """The next message. Raises EOFError when the peer has closed."""
        if await self._number(2) != VERSION_1:
            raise ProtocolError("not Thrift's strict binary protocol on a buffered transport")
        kind = await self._number(2)
        name = await self._string()
        await self._number(4)  # sequence id
        await self._value(STRUCT)
        message = Message(
            name, kind != ONEWAY, self._strings, bytes(self._buffer[: self._position])
        )
        del self._buffer[: self._position]
        self._position, self._strings = 0, []
        return message

    async def _value(self, kind: int) -> None:
        if kind in FIXED_WIDTHS:
            await self._take(FIXED_WIDTHS[kind])
        elif kind == STRING:
            if (text := await self._string()) and text.isprintable():
                self._strings.append(text)
        elif kind == STRUCT:
            while (field_kind := await self._number(1)) != STOP:
                await self._take(2)  # field id
                await self._value(field_kind)
        elif kind in (MAP, SET, LIST):
            element_kinds = await self._take(2 if kind == MAP else 1)
            for _ in range(await self._number(4)):
                for element_kind in element_kinds:
                    await self._value(element_kind)
        else:
            raise ProtocolError(f"unknown Thrift type {kind}")

    async def _string(self) -> str:
        return (await self._take(await self._number(4))).decode(errors="surrogateescape")

    async def _number(self, width: int) -> int:
        return int.from_bytes(await self._take(width))

    async def _take(self, count: int) -> bytearray:
        start, self._position = self._position, self._position + count
        while len(self._buffer) < self._position:
            more = await self._stream.read(1 << 16)
            if not more:
                raise EOFError
            self._buffer += more
        return self._buffer[start : self._position]
