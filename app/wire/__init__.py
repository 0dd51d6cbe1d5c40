"""The two sockets of a request. Every private or undocumented name of a library is in this package."""
