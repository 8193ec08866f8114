"""A model of the machine, learned from its log: to improve a policy in, and to forecast with."""
