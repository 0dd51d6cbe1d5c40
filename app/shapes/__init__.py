"""What was measured: the model, its file, and the registry of the shapes in force."""
