"""Shapes, which say how an upstream counts cached tokens: their model, their file, and those in force."""
