"""What prompt-cache misses cost, and why."""
