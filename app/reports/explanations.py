"""What people are told about each reason for which a cost is not exact, and what they can do about it."""

from collections.abc import Callable
from typing import NamedTuple

from ..prices.doubts import Doubt
from ..prices.suggestions import Suggestions
from ..prices.tariffs import Tariff
from ..usage.charges import Caveat

SEE_INVOICE = (
    "Only the seller's invoice has the true figure. `usage-gateway reconcile` compares it with ours."
)
_CONFIRM_PRICE = (
    "Put the lines below in a --prices file. If a setting is right, remove its #; if not, correct it."
)
_UPDATE_LIST = "Add --update-prices. If this stays, only the seller's invoice has the true figure."


class Explanation(NamedTuple):
    text: str
    remedy: str = SEE_INVOICE
    suggest: Callable[[Suggestions, Tariff], str] | None = None  # gives the lines for --prices


EXPLANATIONS: dict[Caveat | Doubt, Explanation] = {
    # The price is in doubt.
    Doubt.NO_PRICE: Explanation("The model is not in the price list.", "Give its rates in a --prices file."),
    Doubt.SUBSCRIPTION: Explanation(
        "A subscription such as Claude Max paid for these.", "There is nothing to do: no tokens are billed."
    ),
    Doubt.SELLER_UNKNOWN: Explanation(
        "We can't tell which seller is behind this upstream, so we used the list price of the model's maker.",
        f"{_CONFIRM_PRICE} Behind LiteLLM, starting `serve` with UGW_MEASURE_KEY can also confirm the price.",
        Suggestions.confirm_list_price,
    ),
    Doubt.PRICE_VARIES: Explanation(
        "This seller's prices depend on the region or the contract, so we used a list price.",
        _CONFIRM_PRICE,
        Suggestions.confirm_list_price,
    ),
    Doubt.FIGURE_DIFFERS: Explanation(
        "LiteLLM reported a cost that differs from the list price. We used LiteLLM's.",
        _CONFIRM_PRICE,
        Suggestions.confirm_list_price,
    ),
    Doubt.DEPLOYMENT_DIFFERS: Explanation(
        "We used the list price, but LiteLLM charged another price for nearby requests to this deployment.",
        _CONFIRM_PRICE,
        Suggestions.confirm_list_price,
    ),
    Doubt.FIGURE_ALONE: Explanation(
        "We used the cost that LiteLLM or OpenRouter worked out, and have no price to check it against.",
        "If the model is billed by the token, add the lines below to your --prices file, and fill them in.",
        Suggestions.give_rates,
    ),
    Doubt.MOVING_ALIAS: Explanation(
        "The model's name is an alias such as -latest, so we can't tell which model answered.",
        "Add the lines below to your --prices file, and say which model it was.",
        Suggestions.give_rates,
    ),
    Doubt.LIST_WRONG: Explanation("The price list is known to be wrong for this model, fee or day."),
    Doubt.CONTEXT: Explanation(
        "The price list has no rate for this service tier, speed or region, so we used the standard rate.",
        _UPDATE_LIST,
    ),
    Doubt.CACHE: Explanation(
        "The price list has no rate for this kind of cache read or write, so we used the nearest rate.",
        "Add the lines below to your --prices file, and fill in the cache rates.",
        Suggestions.give_rates,
    ),
    Doubt.LEFT_OUT: Explanation(
        "The price list lacks a fee or a rate, so that part is left out.", _UPDATE_LIST
    ),
    Doubt.IN_PROPORTION: Explanation(
        "The --prices file gives only some of this model's rates, so we scaled the others from the list.",
        "For a discount, write `multiplier = 0.85` or the like in place of the rates.",
    ),
    Doubt.AS_ASKED: Explanation(
        "The request asked for something with its own price, such as a service tier, and the answer does not"
        " confirm it. We priced it as asked.",
        "Upgrade LiteLLM if it drops that from answers, and send requests uncompressed. The field `asked` in"
        " `usage-gateway ledger export` shows what was asked for.",
    ),
    Doubt.WRITES_HIDDEN: Explanation(
        "LiteLLM did not report the cache writes, so we had to assume how many there were.",
        "Upgrade LiteLLM, or call this model on /v1/messages.",
    ),
    Doubt.UNPRICED_PART: Explanation(
        "The answer used something that we have no price for, such as a new built-in tool.",
        "Upgrade usage-gateway. The field `unpriced_parts` in `usage-gateway ledger export` names it.",
    ),
    Doubt.SUMMED: Explanation(
        "The counts add up several prompts, so we can't tell which were long enough for the higher rate."
    ),
    Doubt.REFUSAL: Explanation(
        "The model refused. We don't know if this kind of refusal is billed, and used $0."
    ),
    Doubt.OVERAGE: Explanation("These went past a subscription's limit, so we priced them by the token."),
    # The counts are true as far as they go.
    Caveat.CUT_SHORT: Explanation(
        "The answer was cancelled or broke off, so its last tokens were not reported."
    ),
    Caveat.UNCOUNTED_PART: Explanation(
        "The answer used a tool, image or audio that is billed beside its tokens."
    ),
    Caveat.OTHER_ATTEMPTS: Explanation(
        "LiteLLM retried or fell back. The failed attempts may also have been billed.",
        "Look in LiteLLM's logs to see whether those attempts reached a model.",
    ),
    # The counts can't be trusted.
    Caveat.NOT_MEASURED: Explanation(
        "The gateway had not yet measured how this upstream counts cached tokens, so we used"
        " the lowest reading.",
        "Run `usage-gateway shapes` to see what it waits for. Measuring within seven days makes these exact.",
    ),
    Caveat.HIDDEN_CALLS: Explanation(
        "The request let LiteLLM make further model calls, which the reported usage leaves out.",
        "Send such requests straight to the vendor's API, through a gateway in front of that.",
    ),
    Caveat.DOUBTED: Explanation(
        "The token counts look like an estimate, and not like the model's own.",
        "Check why the server behind LiteLLM reports no usage.",
    ),
    Caveat.BAD_COUNTS: Explanation("The upstream's token counts were unreadable, or did not add up."),
    Caveat.UNKNOWN_DIALECT: Explanation(
        "The upstream reported usage in a format that we don't know.", "Upgrade usage-gateway."
    ),
    Caveat.TOO_LARGE: Explanation(
        "The response was too large for the gateway to check its counts.",
        "If it was under 64 MiB, start `serve` with a higher --buffer-mib.",
    ),
    Caveat.OTHER_GATEWAY: Explanation(
        "These also passed through another usage-gateway, so they may be on two bills.",
        "Bill them from only one of the two ledgers.",
    ),
    Caveat.MAYBE_REPLAYED: Explanation(
        "The answer may have come from LiteLLM's response cache, and then it was free.",
        "Check LiteLLM's spend logs, or turn its response cache off.",
    ),
    Caveat.OTHER_PATH: Explanation(
        "The request did not use /v1/messages, which is the only path whose counts the gateway measures.",
        "Change the client's base_url so that it calls /v1/messages.",
    ),
    Caveat.OLD_LOG: Explanation("These came from a 0.1.0 usage log, which names no answering model or tier."),
    Caveat.NO_CREATION: Explanation(
        "The result of a batch or background response was fetched, but the request that started it is not in"
        " this ledger. It may be on another bill.",
        "Add the ledger that has that request with `usage-gateway ledger import`.",
    ),
    Caveat.WARM_UP: Explanation(
        "These were warm-ups on a WebSocket. The seller does not say if it bills those."
    ),
    Caveat.AFTER_CONTRADICTION: Explanation(
        "Another response had just shown that this upstream no longer counts as it did when it was measured.",
        "Run `usage-gateway measure` for that model again.",
    ),
    Caveat.READS_OUTSIDE_PROMPT: Explanation(
        "This upstream sometimes leaves cache reads out of the prompt count, so these may be too low.",
        "Ask whoever runs that upstream to include cache reads in `prompt_tokens`.",
    ),
    Caveat.MAYBE_ESTIMATED: Explanation(
        "LiteLLM estimates the counts when a model reports none, and these could be such estimates.",
        "Set `disable_token_counter: true` under `litellm_settings`, and start `serve` with UGW_MEASURE_KEY,"
        " so that it can check that setting.",
    ),
    Caveat.NO_CACHE_COUNTS: Explanation(
        "The request asked Claude to cache, but the upstream reported no cache write.",
        "Call this model on /v1/messages, or upgrade the relay that drops the counts.",
    ),
    Caveat.CUT_ID: Explanation(
        "Release 0.5.0 or earlier cut the id of the batch or response short, so it can't be matched."
    ),
    # There are no counts.
    Caveat.NO_USAGE: Explanation(
        "The upstream reported no usage.",
        "If these are Chat Completions streams, start `serve` with --request-stream-usage.",
    ),
    Caveat.NO_ANSWER: Explanation(
        "The upstream received the request and never answered. It may have billed it."
    ),
    Caveat.CUT_BEFORE_COUNTS: Explanation(
        "The answer was cancelled or broke off before it reported any usage."
    ),
    Caveat.MAY_HAVE_WORKED: Explanation(
        "The request timed out or was blocked by a guardrail. The model may have run, and been billed."
    ),
    Caveat.BATCH_NOT_FETCHED: Explanation(
        "A batch's cost is in its results, and those were not fetched through the gateway.",
        "Send the requests below to the gateway, with the key that made the batch.",
    ),
    Caveat.STILL_OPEN: Explanation(
        "The request is still running, or the gateway was killed while it ran.",
        "Look again when it has ended. After a crash, add the usage log with `usage-gateway ledger import`.",
    ),
    Caveat.IN_BACKGROUND: Explanation(
        "The response ran in the background, and its result was not fetched through the gateway.",
        "Retrieve it through the gateway, with GET /v1/responses/ID.",
    ),
    Caveat.UNREAD_ENDPOINT: Explanation("The gateway can't read the usage of this endpoint, such as images."),
    Caveat.DAMAGED_ROW: Explanation(
        "The request's row in the ledger is damaged.", "Add the usage log with `usage-gateway ledger import`."
    ),
}
