files: tank.csv
time: Time
observations: [Level, Temperature, Demand]
actions:
  Valve: {range: [0, 100], max_step: 10}
  Burner: {values: [off, on], min_hold: 3min, move_cost: 0.05}
reward: -abs(Level - 50) / 10 - abs(Temperature - 60) / 5
limits: {Temperature: [null, 68]}
hold: [Valve, Burner]
missing: [-1]
period: 1min
fallback: {Valve: "Demand + 2 * (50 - Level)", Burner: Temperature < 57}
connect:
  class_path: Modbus
  init_args:
    host: 127.0.0.1
    port: 5020
    heartbeat: 5
    timeout: 2
    tags:
      Level: {address: 0, type: uint16, scale: 0.01}
      Temperature: {address: 1, type: uint16, scale: 0.01}
      Demand: {address: 2, type: uint16, scale: 0.01}
      Valve: {address: 3, type: uint16, scale: 0.01}
      Burner: {address: 4, type: uint16}
