"""The HTTP connections to clients and upstreams. Only this package uses libraries' private names."""
