"""Tracks and logs how far a long migration has come."""

import logging
from time import monotonic

NOTICE_SECONDS = 2

logger = logging.getLogger(__name__)


class Progress:
    def __init__(self, ledger_name: str) -> None:
        self.total: int | None = None
        self.last_key = ""  # of the rows that are done
        self._name = ledger_name
        self._done = 0
        self._noticed_at: float | None = None

    def advance(self, rows: int, last_key: str) -> None:
        """Count these rows as done, and log the progress every few seconds."""
        self._done = self._done + rows
        self.last_key = last_key
        is_due = self._noticed_at is None or monotonic() > self._noticed_at + NOTICE_SECONDS
        if is_due and self._done < (self.total or 0):
            self._noticed_at = monotonic()
            logger.info("upgrading %s: %s of %s records", self._name, f"{self._done:,}", f"{self.total:,}")

    def finish(self) -> None:
        """Log that the upgrade is done, if its progress was logged."""
        if self._noticed_at is not None:
            logger.info("upgraded %s", self._name)
