"""Finds the request that each one continues.

A conversation's requests share a key, a tenant, a session if they have one, and a first message. So a
sub-agent has its own, and compaction starts another. Conversations that open alike differ in later messages.
A history whose first message changes is known by its latest messages, or by its session.
"""

from ...records.record import Record
from ...usage.fingerprints import Fingerprints, digest_response_id
from .turns import Link, RecentTurns, Relation, Turn

_KEPT_SHARE = 2 / 3  # a history that keeps less of its tokens or of its messages was compacted


class Conversations:
    def __init__(self, turns: RecentTurns) -> None:
        self._turns = turns

    def follow(self, record: Record, prints: Fingerprints, turn: Turn) -> Link | None:
        """Remember a request, and return a link to the one that it continues, if there is one.

        Requests must come in order of time.
        """
        caller = hash((record.key_hash, record.tenant))
        session = hash((caller, record.session))
        agent = (session, "agent", prints.system) if record.session else None
        keys: list[object] = [agent] if agent else []
        if prints.first:
            opening = hash((session, prints.first))
            setup = (turn.model, prints.tools, prints.system)
            keys += opening, (opening, prints.last), (opening, prints.last, setup)
            link = self._find_exact(opening, setup, prints)
            link = link or self._find_likely(session, agent, opening, prints, turn)
        else:  # it names a stored response, and has only the new messages
            previous = self._turns.recall((caller, prints.answered))
            link = Link(previous, Relation.CONTINUES) if previous else None
        if prints.last_pair:
            keys.append((session, "pair", prints.last_pair))
        if record.response_id and record.endpoint != "/v1/chat/completions":
            keys.append((caller, digest_response_id(record.response_id)))
        self._turns.remember(keys, turn)
        return link

    def _find_exact(self, opening: int, setup: object, prints: Fingerprints) -> Link | None:
        """Find an earlier try of the same request, or else the request whose answer this one holds.

        One with the same `setup` comes first, since two agents may get the same task.
        """
        recall = self._turns.recall
        previous = recall((opening, prints.last, setup))
        if not previous or not previous.reusable:  # a request that timed out has no counts
            answered = (opening, prints.answered)
            previous = recall((*answered, setup)) or recall(answered) or previous
        return Link(previous, Relation.CONTINUES) if previous else None

    def _find_likely(
        self, session: int, agent: object, opening: int, prints: Fingerprints, turn: Turn
    ) -> Link | None:
        """Find a request with the same history, which the client has since changed in a known way."""
        recall = self._turns.recall
        # A sliding window moves the latest messages, and new notes or passages change the first one.
        moved = prints.answered_pair and recall((session, "pair", prints.answered_pair))
        if moved and _is_kept(turn.reusable, moved.reusable) and _is_kept(prints.length, moved.prints.length):
            return Link(moved, Relation.REWRITES)
        latest = recall(opening)
        agents_turn = recall(agent) if agent and prints.answered and not prints.is_old else None
        if agents_turn and _is_kept(turn.reusable, agents_turn.reusable):
            # Claude Code sends the whole history again after a thread, and rewrites it for another model.
            if not agents_turn.prints.first:
                return Link(agents_turn, Relation.MAY_CONTINUE)
            if not latest and (agents_turn.model != turn.model or agents_turn.prints.length < prints.length):
                return Link(agents_turn, Relation.REWRITES)
        # Some clients add context to the last message, and take it out again on the next turn.
        if latest and latest.prints.length < prints.length:
            return Link(latest, Relation.MAY_CONTINUE)
        return None


def _is_kept(size: int, earlier_size: int) -> bool:
    """True if a history kept so much of its size that it was not compacted."""
    return size >= _KEPT_SHARE * earlier_size
