"""Whose a request is, in reports and in the metrics alike."""

from collections.abc import Mapping

from .record import PROBES_TENANT, Record


def find_tenant(record: Record, tenants: Mapping[str, str]) -> str | None:
    """`tenants` are by key hash, and win over the record's own. A probe is a probe under anybody's key."""
    if record.tenant == PROBES_TENANT:
        return PROBES_TENANT
    return tenants.get(record.key_hash or "", record.tenant)
