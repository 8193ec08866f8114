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
  class_path: OpcUa
  init_args:
    url: opc.tcp://127.0.0.1:4840
    server_certificate: keys/server.der
    certificate: keys/client.der
    private_key: keys/client.pem
    heartbeat: ns=2;s=Alive
    timeout: 2
    tags:
      Level: ns=2;s=LT1
      Temperature: ns=2;s=TT1
      Demand: ns=2;s=FT1
      Valve: ns=2;s=V1
      Burner: ns=2;s=B1
