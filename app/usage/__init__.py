"""The usage contract. Nothing in this package does I/O or knows an HTTP library."""
