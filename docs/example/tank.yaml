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
