"""Which needs get probes now. No I/O."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from ..shapes.model import Route
from ..telemetry.record import TEXT_LIMIT
from . import budget
from .holds import is_held
from .needs import Need
from .notebook import Survey

AT_ONCE = 4


class Choice(NamedTuple):
    chosen: list[Need]
    unaffordable: list[Need]


def is_measurable_name(route: Route) -> bool:
    """A record keeps only the start of a long name, and a probe must ask for the very same model."""
    return len(route.model) < TEXT_LIMIT and route.model.isprintable()


def find_open_need(need: Need, survey: Survey, now_us: int) -> Need | None:
    """The part of the need that is not left alone."""
    hold = survey.holds.get(need.route)
    if not is_measurable_name(need.route):
        return None
    if not is_held(need, hold, now_us):
        return need
    # One deployment that can't be measured must not keep the others of its group from being checked.
    checks = need._replace(gaps=())
    return checks if hold and hold.cause != "error" and need.due and budget.is_check(checks) else None


def choose_needs(survey: Survey, under_way: Collection[str], limit: int, now_us: int) -> Choice:
    """`under_way` are the models that this process is measuring. A model's routes take turns."""
    choice, spent, models = Choice([], []), survey.spent, set(under_way)
    for whole in survey.needs:
        need = find_open_need(whole, survey, now_us)
        if not need or need.route.model in models or need.route.model in survey.leased_models:
            continue
        for part in (need, need._replace(gaps=())) if need.gaps and need.due else (need,):
            tier, cost = budget.choose_tier(part), budget.estimate_need(part)
            with_it = spent + Counter({tier: cost})
            if not budget.fits(with_it, tier, cost, limit):
                choice.unaffordable.append(part)
                continue
            # The lowest tier leaves a place free for a busy model.
            if len(models) < AT_ONCE - (tier == 0):
                choice.chosen.append(part)
                models.add(need.route.model)
                spent = with_it
            break
    return choice
