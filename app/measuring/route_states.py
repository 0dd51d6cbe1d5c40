"""Reads how each route of one upstream stands, for `usage-gateway shapes` and the dashboard."""

from ..ledger.database import Database
from ..ledger.spending import Amount
from ..shapes.model import SETTLING_US
from .ledger_store import MeasuringTables
from .queue import build_queue
from .status import RouteState, list_states


def read_route_states(
    database: Database, tables: MeasuringTables, limit: Amount, *, only_recent: bool = True
) -> list[RouteState]:
    """Return each route's state, busiest first. `only_recent` keeps those used in the last seven days."""
    demand = tables.read_demand(database)
    traffic = tables.traffic.read_traffic(database)
    if only_recent:
        in_use = {one.route for one in traffic if one.last_us >= demand.now_us - SETTLING_US}
        traffic = [one for one in traffic if one.route in in_use]
    return list_states(traffic, tables.read_known(database), build_queue(demand, limit), demand)
