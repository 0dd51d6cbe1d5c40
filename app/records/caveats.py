"""The sentence for each caveat. Log lines carry it, and `ledger import` reads it back, so none may change."""

from ..usage.charges import Caveat

SENTENCES = {
    Caveat.CUT_SHORT: "the answer was cut short",
    Caveat.UNCOUNTED_PART: "a tool or medium is billed that usage does not count",
    Caveat.OTHER_ATTEMPTS: "a layer made other attempts, which may have been billed",
    Caveat.NOT_MEASURED: "no measured shape covers the response",
    Caveat.HIDDEN_CALLS: "the request can start calls that usage leaves out",
    Caveat.DOUBTED: "the counts look like an estimate",
    Caveat.BAD_COUNTS: "the counts are unreadable or disagree",
    Caveat.UNKNOWN_DIALECT: "the usage is in an unknown dialect",
    Caveat.TOO_LARGE: "the response was too large to hold",
    Caveat.OTHER_GATEWAY: "another gateway marked the response",
    Caveat.MAYBE_REPLAYED: "the response may be a free replay from a response cache",
    Caveat.OTHER_PATH: "only /v1/messages is measured, and the request took another path",
    Caveat.OLD_LOG: "a 0.1.0 log does not say which model answered, or at what tier",
    Caveat.NO_CREATION: "the request that created the response is not in the ledger,"
    " and may be on another bill",
    Caveat.WARM_UP: "it was a warm-up on a WebSocket, and the seller does not say whether those are billed",
    Caveat.AFTER_CONTRADICTION: "it was marked after another response had contradicted its shape",
    Caveat.READS_OUTSIDE_PROMPT: "other answers of this model show that its upstream may leave cache reads"
    " out of the prompt count",
    Caveat.MAYBE_ESTIMATED: "LiteLLM may have estimated the counts, since its token counter is not known"
    " to be off",
    Caveat.NO_CACHE_COUNTS: "the request asked Claude to cache, and the upstream reported no cache write",
    Caveat.CUT_ID: "an earlier release cut its id short, so it can't be matched to its batch or response",
    Caveat.NO_USAGE: "the upstream reported no usage",
    Caveat.NO_ANSWER: "no answer came",
    Caveat.CUT_BEFORE_COUNTS: "the client left, or the answer broke off, before its counts",
    Caveat.MAY_HAVE_WORKED: "a timeout or a guardrail took the answer's place, and the model may have worked",
    Caveat.BATCH_NOT_FETCHED: "the batch's results have not passed through the gateway",
    Caveat.STILL_OPEN: "the request was still open, or the gateway was killed",
    Caveat.IN_BACKGROUND: "the response ran in the background, and its result was not fetched",
    Caveat.UNREAD_ENDPOINT: "the gateway can't count this endpoint",
    Caveat.DAMAGED_ROW: "its row in the ledger is damaged",
}
BY_SENTENCE = {sentence: caveat for caveat, sentence in SENTENCES.items()}
