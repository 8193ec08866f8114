"""Against each library's own server, on this computer."""

import asyncio
import math
import socket
import threading
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from asyncua import Server, ua
from asyncua.crypto.cert_gen import setup_self_signed_certificate
from asyncua.crypto.permission_rules import User, UserRole
from cryptography.x509.oid import ExtendedKeyUsageOID as Usage
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from lit_rl.machines.modbus import Modbus
from lit_rl.machines.opcua import OpcUa
from tests.driving import free_port

KEYS = {
    "certificate": "client.der",
    "private_key": "client.pem",
    "server_certificate": "server.der",
}
TAGS = {name: f"ns=2;s={name}" for name in ("level", "valve", "speed", "pump", "locked")}


@pytest.fixture
def call():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield lambda work: asyncio.run_coroutine_threadsafe(work, loop).result(30)
    loop.call_soon_threadsafe(loop.stop)


def once_back(request):
    for _ in range(100):
        try:
            return request()
        except Exception:
            time.sleep(0.1)
    return request()


class Doorman:
    def get_user(self, _, username=None, password=None, certificate=None):
        return User(UserRole.User) if (username, password) == ("op", "sesame") else None


async def opc_server(port):
    for name in ("server", "client", "stranger"):
        usage = [Usage.CLIENT_AUTH, Usage.SERVER_AUTH]
        files = Path(f"{name}.pem"), Path(f"{name}.der")
        await setup_self_signed_certificate(*files, f"urn:test:{name}", "localhost", usage, {})
    await (server := Server(user_manager=Doorman())).init()
    server.set_endpoint(f"opc.tcp://127.0.0.1:{port}")
    server.set_security_policy([ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt])
    await server.load_certificate("server.der")
    await server.load_private_key("server.pem")
    await server.register_namespace("test")
    kinds = {"level": "Double", "valve": "Float", "speed": "Int16", "pump": "Boolean"}
    for name, kind in (kinds | {"locked": "Double", "alive": "UInt16"}).items():
        first = ua.Variant(
            {"Double": 1.5, "Float": 0.0, "Boolean": False}.get(kind, 0), ua.VariantType[kind]
        )
        node = await server.nodes.objects.add_variable_with_id(
            ua.NodeId(name, 2), ua.QualifiedName(name, 2), first
        )
        await node.set_writable(name != "locked")
    await server.start()
    return server


def test_opc_ua_has_types_status_age_security_and_reconnects(call, monkeypatch):
    monkeypatch.setenv("PLANT_PASSWORD", "sesame")
    server = call(opc_server(port := free_port()))
    url, levers = f"opc.tcp://127.0.0.1:{port}", ["valve", "speed", "pump", "locked"]
    login = {"user": "op", "password_variable": "PLANT_PASSWORD", "timeout": 2}

    def put(**parts):
        value = ua.DataValue(ua.Variant(2.5, ua.VariantType.Double), **parts)
        call(server.write_attribute_value(ua.NodeId("level", 2), value))

    with closing(OpcUa(url, TAGS, "ns=2;s=alive", levers=levers, **KEYS, **login)) as plant:
        plant.write({"valve": 12.5, "speed": -6.7, "pump": 1.0})
        assert plant.read() == {"level": 1.5, "valve": 12.5, "speed": -7, "pump": 1, "locked": 1.5}
        with pytest.raises(Exception, match="locked was refused: Bad"):
            plant.write({"locked": 3, "valve": 20})
        assert (
            plant.read()["valve"],
            call(server.get_node(ua.NodeId("alive", 2)).read_value()),
        ) == (
            20,
            1,
        )
        put(SourceTimestamp=datetime.now(UTC) - timedelta(seconds=90))
        assert plant.read()["level"] == 2.5
        plant.max_age = 60
        assert math.isnan(plant.read()["level"])
        plant.max_age = None
        put(StatusCode=ua.StatusCode(ua.StatusCodes.UncertainLastUsableValue))
        assert math.isnan(plant.read()["level"])
        call(server.stop())
        with pytest.raises((OSError, ua.UaError)):
            plant.read()
        server = call(opc_server(port))
        assert once_back(plant.read)["level"] == 1.5
    monkeypatch.setenv("WRONG", "barley")
    for change in ({"server_certificate": "stranger.der"}, {"password_variable": "WRONG"}):
        with closing(OpcUa(url, TAGS, **KEYS | login | change)) as plant:
            plant._patience = 2
            with pytest.raises((OSError, ua.UaError)):
                plant.read()
    call(server.stop())


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "needs `server_certificate`"),
        ({"url": "opc.tcp://op:sesame@127.0.0.1:1"}, "holds a password"),
        ({"secure": False, "user": "op"}, "`user` needs `secure`"),
        ({"secure": False, "tags": {"level": "LT101"}}, "not a node's id"),
        ({"secure": False, "levers": ["gas"]}, "lacks the lever gas"),
    ],
)
def test_opc_ua_settings_that_are_unsafe_or_wrong_are_refused(settings, cause):
    with pytest.raises(ValueError, match=cause) as refused:
        OpcUa(**{"url": "opc.tcp://127.0.0.1:1", "tags": TAGS} | settings)
    assert "sesame" not in str(refused.value)


async def modbus_server(port):
    def bits():
        return [SimData(0, values=[False, True] * 8, datatype=DataType.BITS)]

    def words(values):
        return [SimData(0, values=values, datatype=DataType.REGISTERS)]

    tables = bits(), bits(), words([0] * 4), words([0xFFF6, 0x0000, 0x41C8, 0x41C8, 0x0000])
    server = ModbusTcpServer(SimDevice(1, tables), address=("127.0.0.1", port))
    await server.serve_forever(background=True)
    return server


def test_modbus_has_types_scales_word_orders_and_reconnects(call):
    server = call(modbus_server(port := free_port()))
    tags = {
        "signed": {"address": 0, "table": "input", "type": "int16", "scale": 0.5, "offset": 100},
        "little": {"address": 1, "table": "input", "type": "float32", "word_order": "little"},
        "big": {"address": 3, "table": "input", "type": "float32", "word_order": "big"},
        "switch": {"address": 1, "table": "discrete"},
        "nowhere": {"address": 900, "type": "uint16"},
        "valve": {"address": 0, "type": "uint32", "scale": 0.001, "word_order": "little"},
        "pump": {"write": {"address": 2, "table": "coil"}, "read": {"address": 2, "table": "coil"}},
    }
    with closing(Modbus("127.0.0.1", tags, port, 1, 3, 2, ["nowhere", "valve", "pump"])) as plant:
        plant.write({"valve": 65.537, "pump": 1})
        read = plant.read()
        assert math.isnan(read.pop("nowhere"))
        wanted = {"signed": 95, "little": 25, "big": 25, "switch": 1, "valve": 65.537, "pump": 1}
        assert read == pytest.approx(wanted)
        assert call(server.async_getValues(1, 3, 0, 4)) == [1, 1, 0, 1]
        for levers, cause in (({"nowhere": 1}, "exception 2"), ({"valve": -1}, "does not fit")):
            with pytest.raises(ValueError, match=cause):
                plant.write(levers | {"pump": 0})
        assert plant.read()["pump"] == 0
        call(server.shutdown())
        with pytest.raises(Exception, match=r"(?i)connect|response"):
            plant.read()
        server = call(modbus_server(port))
        assert once_back(plant.read)["valve"] == 0
    call(server.shutdown())


@pytest.mark.parametrize("kind", [Modbus, OpcUa])
def test_a_server_that_never_answers_times_out(kind):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        if kind is Modbus:
            plant = Modbus("127.0.0.1", {"x": {"address": 0, "type": "int16"}}, port, timeout=0.1)
        else:
            plant = OpcUa(f"opc.tcp://127.0.0.1:{port}", TAGS, secure=False, timeout=0.1)
            plant._patience = 0.1
        with closing(plant), pytest.raises(Exception, match=r"^$|response"):
            plant.read()


@pytest.mark.parametrize(
    ("tag", "cause"),
    [
        (40001, "a `type`"),
        ({"address": 0, "type": "float32"}, "a `word_order`"),
        ({"address": 0, "type": "int16", "table": "input"}, "can be written"),
    ],
)
def test_modbus_guesses_nothing(tag, cause):
    with pytest.raises(ValueError, match=f"valve needs.*{cause}"):
        Modbus("127.0.0.1", {"valve": tag}, levers=["valve"])
