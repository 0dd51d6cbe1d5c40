"""The web page of what is being spent: who may see what, and keeping the line items fresh.

Every figure, sentence and chart comes from `reports/`.
"""
