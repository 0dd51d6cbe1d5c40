"""Works out what a record cost, and how well that is known. It does no I/O. Start at `book.py`.

A new seller or premium is a row in `sellers.py`. A rule that the price list lacks goes in `rates.py`, or in
`asked.py` if only the request shows that it applies.
A "layer" is a proxy between the gateway and the seller, which nearly always is LiteLLM. A "figure" is the
cost that a layer or a seller states for a request, as opposed to the one worked out here from the counts.
"Own prices" are the operator's, from the --prices file.

The price list is slow to load, so import this late.
"""
