"""Real processes as the nodes of a cluster."""
