"""Which features derive from which. A feature inherits a mismatch when its formula holds on the served inputs."""
