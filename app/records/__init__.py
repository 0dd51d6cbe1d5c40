"""The record of a request, its line in the usage log, and the metrics."""
