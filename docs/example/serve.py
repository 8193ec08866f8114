"""The tank behind an OPC UA server and a Modbus server on this computer, at ten minutes a second.

Its operator works the levers, except while a controller's heartbeat keeps changing.
"""

import argparse
import asyncio
import logging
from pathlib import Path

import numpy as np
from asyncua import Server, ua
from asyncua.crypto.cert_gen import setup_self_signed_certificate
from cryptography.x509.oid import ExtendedKeyUsageOID as Usage
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice
from tank import Tank, decide

KEYS = Path("keys")
HOLDING = 3  # the function code of that table


class OpcUaSide:
    async def start(self, port):
        KEYS.mkdir(mode=0o700, exist_ok=True)
        for name, usage in (("server", Usage.SERVER_AUTH), ("client", Usage.CLIENT_AUTH)):
            files = KEYS / f"{name}.pem", KEYS / f"{name}.der"
            await setup_self_signed_certificate(
                *files, f"urn:tank:{name}", "localhost", [usage], {}
            )
        await (server := Server()).init()
        await server.set_application_uri("urn:tank:server")
        server.set_endpoint(f"opc.tcp://127.0.0.1:{port}")
        server.set_security_policy([ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt])
        await server.load_certificate(KEYS / "server.der")
        await server.load_private_key(KEYS / "server.pem")
        space, self.nodes = await server.register_namespace("tank"), []
        tags = {"LT1": 0.0, "TT1": 0.0, "FT1": 0.0, "V1": 0.0, "B1": False, "Alive": 0}
        for tag, first in tags.items():
            names = ua.NodeId(tag, space), ua.QualifiedName(tag, space)
            node = await server.nodes.objects.add_variable_with_id(
                *names, ua.Variant.from_python(first)
            )
            await node.set_writable(len(self.nodes) >= 3)
            self.nodes.append(node)
        await server.start()

    async def show(self, readings, levers):
        values = [*map(float, readings), *([float(levers[0]), bool(levers[1])] if levers else [])]
        for node, value in zip(self.nodes, values, strict=False):
            await node.write_value(value)

    async def commands(self):
        return [await node.read_value() for node in self.nodes[3:]]


class ModbusSide:
    """Holding registers 0 to 3 are hundredths, 4 is the burner and 5 the heartbeat."""

    async def start(self, port):
        device = SimDevice(1, SimData(0, count=6, datatype=DataType.REGISTERS))
        self.server = ModbusTcpServer(device, address=("127.0.0.1", port))
        await self.server.serve_forever(background=True)

    async def show(self, readings, levers):
        values = [100 * x for x in readings] + ([100 * levers[0], levers[1]] if levers else [])
        await self.server.async_setValues(1, HOLDING, 0, [round(x) for x in values])

    async def commands(self):
        valve, burner, beat = await self.server.async_getValues(1, HOLDING, 3, 3)
        return valve / 100, burner, beat


async def serve(opc_port, modbus_port):
    sides, tank, rng = (OpcUaSide(), ModbusSide()), Tank(), np.random.default_rng(0)
    readings, levers = tank.reset(seed=0)[0], (40.0, 0)
    for side, port in zip(sides, (opc_port, modbus_port), strict=True):
        await side.start(port)
        await side.show(readings, levers)
    print(f"The tank is on ports {opc_port} (OPC UA) and {modbus_port} (Modbus).", flush=True)
    beats, silent, due = [0, 0], [99, 99], asyncio.get_running_loop().time()
    while True:
        await asyncio.sleep((due := due + 0.1) - asyncio.get_running_loop().time())
        for i, side in enumerate(sides):
            *asked, beat = await side.commands()
            silent[i], beats[i] = (silent[i] + 1) * (beat == beats[i]), beat
            levers = (asked[0], int(asked[1])) if silent[i] < 10 else levers
        if min(silent) >= 10 and rng.random() < 0.2:
            levers = decide(readings, rng)
        readings, *_ = tank.step(levers)
        for side, quiet in zip(sides, silent, strict=True):
            await side.show(readings, levers if quiet >= 10 else None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ports", type=int, nargs=2, default=[4840, 5020])
    logging.getLogger("asyncua").setLevel(logging.ERROR)
    try:
        asyncio.run(serve(*parser.parse_args().ports))
    except KeyboardInterrupt:
        print("Stopped.")
