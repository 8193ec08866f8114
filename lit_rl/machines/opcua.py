"""OPC UA, through asyncua."""

import asyncio
import logging
import math
import os
import threading
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from asyncua import Client, ua
from asyncua.crypto import uacrypto
from asyncua.crypto.security_policies import SecurityPolicyBasic256Sha256
from cryptography import x509

from lit_rl.machines.connection import HEARTBEATS, LONGEST_TIMEOUT, require_tags

REAL = ua.VariantType.Float, ua.VariantType.Double


class OpcUa:
    """A tag is a node's id or, for a lever with a sensor of its own, {read: ID, write: ID}."""

    def __init__(
        self,
        url: str,
        tags: dict[str, Any],
        heartbeat: str | None = None,
        secure: bool = True,
        server_certificate: str | None = None,
        certificate: str | None = None,
        private_key: str | None = None,
        user: str | None = None,
        password_variable: str | None = None,
        max_age: float | None = None,
        timeout: float = LONGEST_TIMEOUT,
        folder: Path = Path(),
        levers: Sequence[str] = (),
    ) -> None:
        require_tags(tags, levers)
        if urlsplit(url).password is not None:
            raise ValueError("`url` holds a password. Give `user` and `password_variable` instead")
        files = certificate, private_key, server_certificate
        if secure and not all(files):
            raise ValueError(
                "it needs `server_certificate`, and its own `certificate` and `private_key`. "
                "`secure: false` would let anyone on the network read and forge what is sent"
            )
        self.files = [folder / str(name) for name in files if secure]
        if absent := [path for path in self.files if not path.is_file()]:
            raise ValueError(f"there is no file {absent[0]}")
        self.user, self._password = user, os.environ.get(password_variable or "")
        if user and not (secure and self._password):
            raise ValueError("`user` needs `secure`, and a `password_variable` that is set")
        self.url, self.max_age, self.timeout, self.beat = url, max_age, timeout, 0
        self.sensors = {name: _node(tag, "read") for name, tag in tags.items()}
        self.targets: dict[str | None, Any] = {x: _node(tags[x], "write") for x in levers}
        self.targets |= {None: _node(heartbeat, "write")} if heartbeat else {}
        logging.getLogger("asyncua").setLevel(logging.CRITICAL)  # each failure is raised too
        # The library renews its channel between calls, so its loop has to keep running.
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="opc ua", daemon=True).start()
        self._session: asyncio.Task | None = None
        self._patience = LONGEST_TIMEOUT  # for the first call only

    def read(self) -> dict[str, float]:
        return dict(zip(self.sensors, map(self._number, self._call(self._read)), strict=True))

    def write(self, levers: dict[str, float]) -> None:
        self.beat = self.beat % HEARTBEATS + 1
        self._call(self._write, levers)

    def close(self) -> None:
        self._run(self._drop(self._session, politely=True))
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _number(self, answer: ua.DataValue) -> float:
        """Uncertain counts as bad."""
        value = answer.Value and answer.Value.Value
        if not (answer.StatusCode is None or answer.StatusCode.is_good()):
            return math.nan
        if self.max_age is not None:
            taken = answer.SourceTimestamp
            if not taken or (datetime.now(UTC) - taken).total_seconds() > self.max_age:
                return math.nan
        return value if isinstance(value, int | float | str) else math.nan  # type: ignore[return-value]

    async def _read(self, client: Client) -> list[ua.DataValue]:
        return await client.read_attributes([client.get_node(x) for x in self.sensors.values()])

    async def _write(self, client: Client, levers: dict[str, float]) -> None:
        # The heartbeat goes second, so that it stops when a lever is refused.
        for values in (levers, {None: self.beat} if None in self.targets else {}):
            if not values:
                continue
            nodes = [client.get_node(self.targets[name]) for name in values]
            # Without a time: many servers refuse to have one written.
            typed = [
                ua.DataValue(_variant(name, x, self._types[name]), SourceTimestamp=None)
                for name, x in values.items()
            ]
            answers = await client.try_write_data_values(nodes, typed)
            for name, status in zip(values, answers, strict=True):
                if not status.is_good():
                    raise Refused(f"{name or 'the heartbeat'} was refused: {status.name}")

    def _call(self, request: Any, *arguments: Any) -> Any:
        async def within_time() -> Any:
            patience, self._patience = self._patience, self.timeout
            session = self._session = self._session or asyncio.create_task(self._open())
            try:
                async with asyncio.timeout(patience):
                    # A handshake may outlast this call, and then serves a later one.
                    return await request(await asyncio.shield(session), *arguments)
            except Refused:
                raise
            except Exception:
                if session.done():
                    self._session = None
                    await self._drop(session)
                raise

        return self._run(within_time())

    def _run(self, work: Coroutine) -> Any:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _open(self) -> Client:
        client = Client(self.url, LONGEST_TIMEOUT)
        if self.files:
            certificate, private_key, server = self.files
            names = (await uacrypto.load_certificate(certificate)).extensions
            alternative = names.get_extension_for_class(x509.SubjectAlternativeName).value
            client.application_uri, *_ = alternative.get_values_for_type(
                x509.UniformResourceIdentifier
            )
            # Only a server that has this certificate's key can answer.
            policy = SecurityPolicyBasic256Sha256
            await client.set_security(policy, certificate, private_key, None, server)
        if self.user and self._password:
            client.set_user(self.user)
            client.set_password(self._password)
        await client.connect()
        try:
            self._types = {
                name: await client.get_node(node).read_data_type_as_variant_type()
                for name, node in self.targets.items()
            }
        except BaseException:
            client.disconnect_socket()
            raise
        return client

    async def _drop(self, session: asyncio.Task | None, politely: bool = False) -> None:
        if session and not session.done():
            session.cancel()
        elif session and not session.exception():
            client = session.result()
            if not politely:
                client.disconnect_socket()
            with suppress(Exception):
                await asyncio.wait_for(client.disconnect(), self.timeout)


class Refused(Exception):
    """The server answered, so the connection is sound."""


def _node(tag: Any, use: str) -> ua.NodeId:
    try:
        return ua.NodeId.from_string(tag[use] if isinstance(tag, dict) else tag)
    except (ua.UaError, KeyError, AttributeError) as error:
        raise ValueError(f'{tag} is not a node\'s id, such as "ns=2;s=LT101"') from error


def _variant(name: str | None, value: float, kind: ua.VariantType) -> ua.Variant:
    """A server takes only a node's own type."""
    if kind == ua.VariantType.Boolean:
        return ua.Variant(bool(value if name else value % 2), kind)
    return ua.Variant(float(value) if kind in REAL else round(value), kind)
