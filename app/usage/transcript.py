"""What the upstream has said in a Messages stream so far, whatever the gateway did with it."""

from enum import Enum, auto

from msgspec import structs

from .buckets import COUNTS, INPUTS, Usage, has_prompt, has_side_iterations
from .documents import ABSENT, Members, contains, get_text, is_set, read_object, read_usage
from .message_fields import CODE_RESULT, read_reported
from .verdicts import Reported


class StreamStage(Enum):
    ANSWERING = auto()
    FINAL_DELTA = auto()  # a delta has given the stop reason
    STOPPED = auto()
    FAILED = auto()  # the upstream sent an error event, on which clients raise


class Transcript:
    """The usage and progress of one Messages stream, merged from its events as a client would."""

    def __init__(self) -> None:
        self.reported = Reported(is_final=False)
        self.progress = StreamStage.ANSWERING
        self.names_events = False
        self.gap: str | None = None  # why the counts can no longer be known, if so
        self._has_delta_counts = False

    @property
    def usage(self) -> Usage:
        return self.reported.usage or {}

    def take_start(self, message: Members) -> None:
        """Start again from the Message in a message_start. A second Message is noted as uncounted work."""
        said = read_reported(message)
        old = self.reported
        is_second_message = said.id != old.id and has_prompt(self.usage)
        self.reported = structs.replace(
            said,
            start_usage=said.usage,
            is_final=False,
            has_uncounted_work=old.has_uncounted_work or is_second_message,
        )
        self._has_delta_counts = False
        self.advance(StreamStage.ANSWERING)

    def take_delta(self, event: Members) -> Usage:
        """Merge a message_delta's usage and stop reason. Return the usage members that it set.

        It also advances the stage. Zeros in place of earlier input counts are left out, and noted in `gap`.
        """
        changes = read_object(event.get("delta", ABSENT))
        # Only a null stop reason says that the answer goes on.
        stop_reason = changes.get("stop_reason", ABSENT)
        if stop_reason is not None:
            self.advance(StreamStage.FINAL_DELTA)
        usage = read_usage(event["usage"]) if is_set(event.get("usage", ABSENT)) else {}
        delta_usage = {key: value for key, value in usage.items() if value is not None}
        erases_input = not has_prompt(delta_usage) and any(
            key in delta_usage and self.usage.get(key) for key in INPUTS
        )
        if erases_input and not has_side_iterations(delta_usage):
            self.gap = "message_delta puts zeros in place of the input counts"
            delta_usage = {key: value for key, value in delta_usage.items() if key not in INPUTS}
        self._has_delta_counts |= not delta_usage.keys().isdisjoint(COUNTS)
        if not isinstance(stop_reason, str):
            stop_reason = self.reported.stop_reason
        self.reported = structs.replace(
            self.reported,
            usage=self.usage | delta_usage,
            stop_reason=stop_reason,
            refusal_category=get_text(changes.get("stop_details"), "category")
            or self.reported.refusal_category,
            is_final=self._has_delta_counts and self.progress is not StreamStage.ANSWERING,
        )
        return delta_usage

    def take_block_start(self, event: bytes, data: Members | None) -> None:
        """Note a content block that shows code execution, or a fallback to another model."""
        if contains(event, CODE_RESULT):
            self.reported = structs.replace(self.reported, has_uncounted_work=True)
        elif data:
            block = read_object(data.get("content_block", ABSENT))
            if block.get("type") == "fallback":
                categories = (*self.reported.declined_categories, get_text(block.get("trigger"), "category"))
                self.reported = structs.replace(self.reported, declined_categories=categories)

    def take_stop(self) -> None:
        """Note message_stop. The counts are final if a delta has reported any."""
        self.advance(StreamStage.STOPPED)
        self.reported = structs.replace(self.reported, is_final=self._has_delta_counts)

    def advance(self, progress: StreamStage) -> None:
        """Move to this stage, unless the stream has already failed."""
        if self.progress is not StreamStage.FAILED:
            self.progress = progress
