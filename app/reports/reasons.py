"""Why a cost is not exact: a kind and a cause in the data. Its sentence and its remedy stand here."""

from collections.abc import Callable
from typing import NamedTuple

from ..prices.cost import Cost
from ..prices.doubts import Doubt
from ..prices.suggestions import Suggestions
from ..prices.tariffs import Tariff
from ..records.caveats import SENTENCES
from ..records.record import Record
from ..usage.charges import Caveat, Certainty


class _Advice(NamedTuple):
    sentence: str
    remedy: str
    suggest: Callable[[Suggestions, Tariff], str] | None = None  # the lines for --prices


_VENDORS_BILL = "only the seller's own bill has the rest"
_SAY_PRICE = "say what it costs in --prices"
_NEWER_LIST = "try --update-prices; otherwise only the seller's own bill has the figure"

_ADVICE: dict[Caveat | Doubt, _Advice] = {
    Doubt.NO_PRICE: _Advice("the model has no price", "give it one in --prices"),
    Doubt.SUBSCRIPTION: _Advice(
        "a plan paid for it", "nothing is owed by the token; `subscription_value` has its list price"
    ),
    Doubt.SELLER_UNKNOWN: _Advice(
        "nothing shows who sold it, so a list price was assumed",
        "name the seller or the price in --prices. Behind LiteLLM, UGW_MEASURE_KEY can confirm the price",
        Suggestions.confirm_list_price,
    ),
    Doubt.PRICE_VARIES: _Advice(
        "its seller's prices vary by place or deal, so a list price was assumed",
        _SAY_PRICE,
        Suggestions.confirm_list_price,
    ),
    Doubt.FIGURE_DIFFERS: _Advice(
        "a layer's own figure differs from the list price, and was used",
        _SAY_PRICE,
        Suggestions.confirm_list_price,
    ),
    Doubt.DEPLOYMENT_DIFFERS: _Advice(
        "the list price was used, but the cost that this deployment stated just before or after differs",
        _SAY_PRICE,
        Suggestions.confirm_list_price,
    ),
    Doubt.FIGURE_ALONE: _Advice(
        "only a layer's own figure prices it",
        f"for a model that is billed by the token, {_SAY_PRICE}",
        Suggestions.give_rates,
    ),
    Doubt.MOVING_ALIAS: _Advice(
        "the name is an alias that moves from one model to the next",
        "say which it was in --prices",
        Suggestions.give_rates,
    ),
    Doubt.LIST_WRONG: _Advice("the price list is known to get this model, fee or day wrong", _VENDORS_BILL),
    Doubt.CONTEXT: _Advice(
        "the prices have no rate for the service tier, speed or region, so the standard rate was used",
        _NEWER_LIST,
    ),
    Doubt.CACHE: _Advice(
        "the prices have no rate for this use of the cache, so the nearest rate was used",
        "give its rates in --prices",
        Suggestions.give_rates,
    ),
    Doubt.LEFT_OUT: _Advice(
        "a fee or a rate is missing from the prices, so that part was left out", _NEWER_LIST
    ),
    Doubt.IN_PROPORTION: _Advice(
        "its entry in --prices lacks a rate that it needed, so the list's was taken in proportion",
        "for a discount, give `multiplier` in place of rates",
    ),
    Doubt.AS_ASKED: _Advice(
        "the answer does not confirm a tier, lifetime, tool or payer, so it was priced as the request asked",
        "see the records' `asked`; send requests uncompressed, and upgrade any layer that drops it",
    ),
    Doubt.WRITES_HIDDEN: _Advice(
        "a layer left out the cache writes, so they were priced as input, or as the request asked",
        "upgrade LiteLLM, or call this model on /v1/messages",
    ),
    Doubt.UNPRICED_PART: _Advice(
        "the answer has a count or an item that no rule prices",
        "the records' `unpriced_parts` name it; a newer release may price it",
    ),
    Doubt.SUMMED: _Advice(
        "the counts add up several prompts, which may lie on either side of a rate's threshold", _VENDORS_BILL
    ),
    Doubt.REFUSAL: _Advice(
        "the model refused in a category that is not known to be free or billed, and it was taken as free",
        _VENDORS_BILL,
    ),
    Doubt.OVERAGE: _Advice("it went beyond a plan's limit, and was priced by the token", _VENDORS_BILL),
}
_REMEDIES = {
    Caveat.NOT_MEASURED: "measure its route within seven days; `usage-gateway shapes` says what it waits for",
    Caveat.HIDDEN_CALLS: "send such requests to the vendor's own API",
    Caveat.OTHER_PATH: "point the client at /v1/messages",
    Caveat.OTHER_ATTEMPTS: "the layer's own logs show whether the other attempts reached a model",
    Caveat.DOUBTED: "see why the layer's backend gave no counts",
    Caveat.UNKNOWN_DIALECT: "a newer release may read it",
    Caveat.TOO_LARGE: "raise --buffer-mib, if the response was under 64 MiB",
    Caveat.OTHER_GATEWAY: "bill from that gateway's ledger",
    Caveat.MAYBE_REPLAYED: "turn LiteLLM's response cache off, or see its spend logs",
    Caveat.NO_CREATION: "import the ledger that has that request",
    Caveat.AFTER_CONTRADICTION: "run `usage-gateway measure` for that model again",
    Caveat.READS_OUTSIDE_PROMPT: "ask whoever runs that upstream to count cache reads in `prompt_tokens`",
    Caveat.MAYBE_ESTIMATED: "set `disable_token_counter: true` under `litellm_settings`, and start `serve`"
    " with UGW_MEASURE_KEY, so that it can check that setting",
    Caveat.NO_CACHE_COUNTS: "call this model on /v1/messages, or upgrade the relay that drops the counts",
    Caveat.WARM_UP: "run `usage-gateway reconcile` to see whether the seller's bill includes them",
    Caveat.NO_USAGE: "for a Chat stream, start `serve` with --request-stream-usage",
    Caveat.CUT_BEFORE_COUNTS: "`unreported_cost` has a rough estimate; " + _VENDORS_BILL,
    Caveat.STILL_OPEN: "report again when it has ended, or import the usage log",
    Caveat.IN_BACKGROUND: "fetch the response through the gateway",
    Caveat.BATCH_NOT_FETCHED: "send these requests to the gateway, with the batch's own key",
    Caveat.DAMAGED_ROW: "import the usage log",
}
_ADVICE |= {caveat: _Advice(text, _REMEDIES.get(caveat, _VENDORS_BILL)) for caveat, text in SENTENCES.items()}
_CAUSES = {str(cause): cause for cause in _ADVICE}
_NEEDS_NO_REASON = (Certainty.EXACT, Certainty.FREE)


class Reason(NamedTuple):
    kind: str  # a record's certainty, or "estimated", "unpriced" or "subscription"
    cause: Caveat | Doubt | None

    @property
    def sentence(self) -> str:
        return _ADVICE[self.cause].sentence if self.cause else ""

    @property
    def explanation(self) -> str:
        """What people are told. Programs get `sentence`, which stays as it was released."""
        return self.sentence[:1].upper() + self.sentence[1:] + "."

    @property
    def advice(self) -> str:
        """What people are told to do. Programs get `remedy`."""
        return self.remedy[:1].upper() + self.remedy[1:] + "."

    @property
    def remedy(self) -> str:
        return _ADVICE[self.cause].remedy if self.cause else _VENDORS_BILL

    @property
    def code(self) -> str:
        """Its name in line items, such as `estimated:seller_unknown`."""
        return f"{self.kind}:{self.cause or ''}"

    @classmethod
    def from_code(cls, code: str) -> "Reason":
        kind, _, cause = code.partition(":")
        return cls(kind, _CAUSES.get(cause))

    @property
    def suggest(self) -> Callable[[Suggestions, Tariff], str] | None:
        """What gives the lines for --prices that would end this reason, if any can."""
        return _ADVICE[self.cause].suggest if self.cause else None

    def __str__(self) -> str:
        return f"{self.kind}: {self.sentence}" if self.cause else self.kind


UNPRICED, SUBSCRIPTION = Reason("unpriced", Doubt.NO_PRICE), Reason("subscription", Doubt.SUBSCRIPTION)


def list_reasons(record: Record, cost: Cost) -> tuple[Reason, ...]:
    """Returns why the cost of one call is not exact. It is exact if there is no reason."""
    if cost.doubt is Doubt.SUBSCRIPTION:
        return (SUBSCRIPTION,)
    reasons: tuple[Reason, ...] = ()
    if record.certainty not in _NEEDS_NO_REASON and _rests_on_counts(record, cost):
        reasons = (Reason(record.certainty.value, record.caveat),)
    if cost.doubt is Doubt.NO_PRICE:
        return (*reasons, UNPRICED)
    if cost.doubt and not reasons:
        return (Reason("estimated", cost.doubt),)
    return reasons


def _rests_on_counts(record: Record, cost: Cost) -> bool:
    """False if a stated figure makes up for the counts that the record lacks."""
    if cost.is_sellers_charge and record.caveat is Caveat.UNCOUNTED_PART:
        return False
    return bool(record.charges) or not cost.amount
