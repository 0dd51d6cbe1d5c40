"""The settings of `cache`."""

from .report import GroupedSettings


class CacheSettings(GroupedSettings):
    """Say what prompt-cache misses cost, and why. The default period is this month."""
