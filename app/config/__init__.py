"""Settings, URLs, proxies and certificates."""
