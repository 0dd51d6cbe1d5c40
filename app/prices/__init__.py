"""From a record to its cost, and how well that is known. Start at `book.py`.

A new seller or premium is a row in `sellers.py`, and a rule that the price list lacks goes in `rates.py`.
The price list is slow to load, so import this late.
"""
