"""The record of a request, and two of its consumers: the usage log and the metrics."""
