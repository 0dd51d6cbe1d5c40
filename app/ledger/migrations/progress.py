"""How far a long migration is."""

import logging
from time import monotonic

NOTICE_SECONDS = 2

logger = logging.getLogger(__name__)


class Progress:
    def __init__(self, ledger_name: str) -> None:
        self.total: int | None = None
        self.last_key = ""  # of the rows that are done
        self._name, self._done = ledger_name, 0
        self._noticed_at: float | None = None

    def advance(self, rows: int, last_key: str) -> None:
        self._done, self.last_key = self._done + rows, last_key
        is_due = self._noticed_at is None or monotonic() > self._noticed_at + NOTICE_SECONDS
        if is_due and self._done < (self.total or 0):
            self._noticed_at = monotonic()
            logger.info("upgrading %s: %s of %s records", self._name, f"{self._done:,}", f"{self.total:,}")

    def finish(self) -> None:
        if self._noticed_at is not None:
            logger.info("upgraded %s", self._name)
