"""Puts the parts together: the FastAPI app, its routes and its lifespan."""
