"""Prices, totals and formats. `serve` never imports this package."""
