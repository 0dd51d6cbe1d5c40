"""From a call to its cost, and how well that is known. It is slow to load, so import it late."""
