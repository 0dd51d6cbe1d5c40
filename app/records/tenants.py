"""Decides which tenant a request belongs to, for reports and metrics alike."""

from ..config.tenants import Owner
from .record import PROBES_TENANT, Record


def find_tenant(record: Record, owner: Owner | None) -> str | None:
    """Return the tenant of the key's owner, or else the record's own. A probe is nobody's, on any key."""
    if owner and record.tenant != PROBES_TENANT:
        return owner.tenant
    return record.tenant
