class Safeguard:
    def __init__(self, phase, replay, rows): self.phase, self.replay, self.rows = phase, replay, rows
    def take_over(self, agent): agent.objective = lambda b: self.phase.loss(agent, b.join(self.replay.sample(self.rows, agent.rng)))
    def watch(self, agent, episodes): pass
    def state_dict(self): return {}
    def load_state_dict(self, s): pass
