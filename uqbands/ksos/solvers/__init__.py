"""The kSoS problem and its three solvers."""
