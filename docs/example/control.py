"""Runs the tank from tank.onnx. Neither torch nor lit_rl is needed."""

import json

import onnxruntime
from tank import SHIFT, Tank

session = onnxruntime.InferenceSession("tank.onnx")
about = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
print(about["observation_names"], "->", about["action_names"])

tank, total, unfamiliar = Tank(), 0.0, 0
readings, _ = tank.reset(seed=10_000)
for _ in range(SHIFT):
    familiar = (about["observation_low"] <= readings) & (readings <= about["observation_high"])
    unfamiliar += not familiar.all()  # a real controller would hand back to the operator here
    (levers,), (valid,) = session.run(["action", "valid"], {"observation": readings[None]})
    if not valid:
        raise SystemExit(f"A sensor has failed: {readings}")
    readings, reward, *_ = tank.step(levers)
    total += reward
print(f"Return {total:.1f}; {unfamiliar} readings outside the range seen in training.")
