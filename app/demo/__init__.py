"""A simulated upstream with a real prefix cache, for the demo and the tests."""
