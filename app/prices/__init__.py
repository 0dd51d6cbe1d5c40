"""Works out what a record cost, and how well that is known. It does no I/O. Start at `book.py`.

A new seller or premium is a row in `sellers.py`. A rule that the price list lacks goes in `rates.py`, or in
`asked.py` if only the request shows that it applies.
The price list is slow to load, so import this late.
"""
