"""Reads a batch's usage from its results file, and its status from the Batch API. No body is changed."""

import re

import msgspec
from msgspec import Raw, structs

from .buckets import EXCLUSIVE, OUTPUT, Unreadable
from .charges import AMOUNTS, FREE, Caveat, Certainty, Charge, MeteredUsage, add_calls
from .dialects import list_unknown_counts
from .documents import ABSENT, Room, is_set, read_fields, read_object, read_string, read_value, shorten_id
from .filters import BodyCopy, Ending, LastStep, Reading, Step
from .message_fields import CODE_RESULT, read_message, read_reported
from .message_metering import meter_message
from .openai import read_whole_answer
from .verdicts import Outcome, Reported, Verdict, apply_treatment, assess

# Calls are added up within bands of prompt sizes this wide, since a long prompt can have higher rates.
BAND_TOKENS = 4000
GROUPS_LIMIT = 5000
_ENDED = ("completed", "failed", "expired", "cancelled")
# A container is billed by time, even if it only holds an uploaded file and no tool is called.
_find_container = re.compile(rb'"container"\s*:\s*\{').search
_UNREAD = MeteredUsage(Certainty.UNVERIFIED, Caveat.BAD_COUNTS)
_NO_AMOUNTS = dict.fromkeys(AMOUNTS, 0)
_PASSED = Verdict(Outcome.PASSTHROUGH)


class _Batch(msgspec.Struct, gc=False):
    id: Raw = ABSENT
    status: Raw = ABSENT
    output_file_id: Raw = ABSENT
    request_counts: Raw = ABSENT
    data: "list[_Batch] | None" = None  # in a list of batches


class _LineResult(msgspec.Struct, gc=False):
    type: Raw = ABSENT
    message: Raw = ABSENT
    status_code: Raw = ABSENT
    body: Raw = ABSENT


class _ResultLine(msgspec.Struct, gc=False):
    custom_id: Raw = ABSENT
    result: _LineResult | None = None  # Anthropic's
    response: _LineResult | None = None  # OpenAI's
    error: Raw = ABSENT


_BATCH = msgspec.json.Decoder(_Batch)
_LINE = msgspec.json.Decoder(_ResultLine)


class BatchFilter:
    """Reads the response to creating, fetching or listing batches: their ids and their results files."""

    def __init__(self, has_room: Room, *, is_creation: bool) -> None:
        self._copy = BodyCopy(has_room)
        self._is_creation = is_creation

    def can_skip(self, chunk: bytes) -> bool:
        return False

    def feed(self, chunk: bytes) -> Step:
        self._copy.add(chunk)
        return Step(chunk)

    def close(self, ending: Ending) -> LastStep:
        """Return a reading with the batch's id and its result files, and no bytes.

        Creating a batch has an unknown cost until its results are fetched. Looking at one is free, and is an
        exact zero if the batch ended with no results.
        """
        try:
            batch = read_fields(_BATCH, self._copy.take(), "the body")
        except Unreadable:
            batch = _Batch()
        pairs = ((read_string(one.output_file_id), read_string(one.id)) for one in batch.data or [batch])
        files = {shorten_id(file): shorten_id(batch_id) for file, batch_id in pairs if file and batch_id}
        metered = MeteredUsage(Certainty.UNKNOWN, Caveat.BATCH_NOT_FETCHED) if self._is_creation else FREE
        has_no_result = not files and read_object(batch.request_counts).get("completed") == 0
        if not self._is_creation and has_no_result and read_string(batch.status) in _ENDED:
            # The batch ended with no results, so there is no file to wait for.
            metered = MeteredUsage(Certainty.EXACT)
        reported = Reported(id=read_string(batch.id), batch_files=files or None)
        return LastStep(b"", Reading(_PASSED, metered, ending is Ending.CLEAN, reported))


class BatchResultsFilter:
    """Adds up the usage in a batch's results file, one line at a time.

    If the first line is not a batch result, the download is free and the rest is not read.
    """

    def __init__(self, has_room: Room, results_id: str) -> None:
        self._has_room = has_room
        self._id = results_id
        self._line = BodyCopy(has_room)
        self._is_batch: bool | None = None
        self._groups: dict[Charge, Charge] = {}  # keyed by the price terms and the band
        self._worst = MeteredUsage(Certainty.EXACT)  # the lowest certainty of any line so far
        self._unpriced: set[str] = set()

    def can_skip(self, chunk: bytes) -> bool:
        return self._is_batch is False

    def feed(self, chunk: bytes) -> Step:
        """Add the usage of each line that the chunk completes, and return the chunk to forward unchanged.

        If the first line is not a batch result, the rest of the file is not read.
        """
        if self._is_batch is not False:
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                self._line.add(end)
                self._end_line()
            self._line.add(rest)
            if self._is_batch is None and not self._line.is_whole:
                self._is_batch = False
        return Step(chunk)

    def close(self, ending: Ending) -> LastStep:
        """Return a reading with the summed usage of all lines, and no bytes.

        A file that broke off is not exact, and one that holds no batch results is free.
        """
        is_whole = ending is Ending.CLEAN
        if is_whole:
            self._end_line()
        if not self._is_batch:
            return LastStep(b"", Reading(_PASSED, FREE, is_whole))
        worst = self._worst
        if not is_whole and not worst.caveat:
            worst = MeteredUsage(Certainty.PARTIAL, Caveat.CUT_SHORT)
        metered = structs.replace(worst, calls=tuple(self._groups.values()))
        reported = Reported(id=self._id, unpriced_parts=tuple(sorted(self._unpriced)))
        return LastStep(b"", Reading(_PASSED, metered, is_whole, reported))

    def _end_line(self) -> None:
        """Read the line that has just been completed, and add its calls to the totals.

        It also notes the line's caveat and unpriced parts. The first line decides whether the file is a
        batch's.
        """
        line = self._line.take()
        self._line = BodyCopy(self._has_room)
        if self._is_batch is False or not line or line.isspace():
            return
        metered, reported = _meter_line(line)
        if self._is_batch is None:
            self._is_batch = reported is not None
        if metered.caveat and self._worst.certainty is not Certainty.UNVERIFIED:
            is_partial = metered.certainty is Certainty.PARTIAL
            certainty = Certainty.PARTIAL if is_partial else Certainty.UNVERIFIED
            self._worst = MeteredUsage(certainty, metered.caveat)
        if reported and len(self._unpriced) < GROUPS_LIMIT:
            self._unpriced.update(reported.unpriced_parts, list_unknown_counts(reported.usage))
            for call in metered.calls:
                self._add(structs.replace(call, model=call.model or reported.model, service_tier="batch"))

    def _add(self, call: Charge) -> None:
        """Add a call to the group that has the same price terms and the same band of prompt sizes.

        If that would take more than GROUPS_LIMIT groups, leave the call out and make the total unverified.
        """
        band = -(-call.buckets.prompt_tokens // BAND_TOKENS) * BAND_TOKENS  # rounded up
        call = structs.replace(call, prompts_up_to=band)
        # A refusal's price depends on whether there was any output.
        key = structs.replace(call, **_NO_AMOUNTS | {OUTPUT: min(call.output_tokens, 1)})
        if group := self._groups.get(key):
            self._groups[key] = add_calls([group, call])
        elif len(self._groups) < GROUPS_LIMIT:
            self._groups[key] = call
        else:
            self._worst = MeteredUsage(Certainty.UNVERIFIED, Caveat.TOO_LARGE)


def _meter_line(text: bytearray) -> tuple[MeteredUsage, Reported | None]:
    """Return the usage in one line of a results file, and what the line reported.

    The second value is None if the line is not a batch result.
    """
    try:
        line = read_fields(_LINE, text, "the line")
    except Unreadable:
        return _UNREAD, None
    if not is_set(line.custom_id) or not (line.result or line.response or is_set(line.error)):
        return _UNREAD, None
    try:
        if line.response and read_value(line.response.status_code) == 200:
            reading = read_whole_answer(line.response.body)
            return reading.metered, reading.reported
        if not line.result or read_string(line.result.type) != "succeeded":
            return FREE, Reported()
        message = read_message(line.result.message, "the message")
        reported = read_reported(message, ran_code=CODE_RESULT in text or bool(_find_container(text)))
    except Unreadable:
        return _UNREAD, Reported()
    # Only Anthropic's own API writes such lines, and proxies pass them on as they are.
    verdict = assess(reported, lambda _, counts: apply_treatment(counts, EXCLUSIVE, "a batch"))
    return meter_message(reported, verdict, is_whole=True), reported
