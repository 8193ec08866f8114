files: tank.csv
time: Time
observations: [Level, Temperature, Demand]
actions: {Valve: [0, 100], Heater: [0, 100]}
reward: -abs(Level - 50) / 10 - abs(Temperature - 60) / 10
hold: [Valve, Heater]
missing: [-1]
