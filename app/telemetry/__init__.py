"""The usage log and the metrics, both fed by one record of a finished request."""
