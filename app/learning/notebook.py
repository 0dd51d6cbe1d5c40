"""All that measuring reads from the ledger and writes to it. Each method runs as an errand."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..ledger import spending
from ..ledger.database import Database
from ..ledger.learnt import Learnt, ShapeStore, list_confirmations
from ..ledger.routes import Hold, RouteStore
from ..ledger.schema import DAY_US
from ..ledger.totals import ALL_TIME
from ..measure.answers import get_deployment
from ..measure.changes import Change, apply_results
from ..measure.check import Finding
from ..measure.driver import Job
from ..measure.fit import Word
from ..measure.results import RouteResult
from ..shapes.model import Route, Shape
from .holds import decide_hold
from .knowledge import Knowledge, read_clock
from .needs import Need, list_gaps, list_needs


class Survey(NamedTuple):
    needs: list[Need]
    holds: dict[Route, Hold]
    leased_models: set[str]
    spent: Counter[int]  # by tier, with what the measurements under way still expect to spend


class Lesson(NamedTuple):
    """What came of one attempt."""

    changes: Sequence[Change] = ()
    hold: Hold | None = None
    is_news: bool = False  # the hold has another reason than the one before


class Notebook:
    def __init__(
        self,
        upstream: str,
        get_file_shapes: Callable[[], Sequence[Shape]],
        clock: Callable[[], int] = read_clock,
        memory_us: int = DAY_US,
    ) -> None:
        """Traffic that is older than `memory_us` needs no probes."""
        self.upstream, self.clock = upstream, clock
        self.shapes, self.routes = ShapeStore(upstream), RouteStore(upstream)
        self._get_file_shapes, self._memory_us = get_file_shapes, memory_us
        self._knowledge = Knowledge(upstream, (), Learnt())

    def read_knowledge(self, database: Database) -> Knowledge:
        on_file, learnt = self._get_file_shapes(), self.shapes.read(database)
        if on_file is not self._knowledge.on_file or learnt is not self._knowledge.learnt:
            self._knowledge = Knowledge(self.upstream, on_file, learnt)
        return self._knowledge

    def survey(self, database: Database) -> Survey:
        now_us = self.clock()
        traffic = self.routes.read_traffic(database, now_us)
        return Survey(
            list_needs(traffic, self.read_knowledge(database), now_us, now_us - self._memory_us),
            self.routes.read_holds(database),
            spending.list_leased_models(database, self.upstream),
            spending.sum_spending(database, now_us, with_claims=True),
        )

    def prepare_job(self, database: Database, need: Need) -> Job:
        shapes = self.read_knowledge(database).list_shapes(need.route.model)
        words = self.shapes.read_words(database, need.route.model)
        word = Word(**dict.fromkeys(words, True)).add_earlier(shapes)
        # A word that only a shape repeats would be lost with that shape.
        self.shapes.add_words(database, need.route.model, word.list_given())
        return Job([need.route], shapes, word, sorted({one.pins for one in need.signatures}))

    def give_word(self, database: Database, model: str, word: Word) -> None:
        self.shapes.add_words(database, model, word.list_given())
        self._drop_holds(database, model)

    def take_word_back(self, database: Database, model: str) -> None:
        for shape in self.read_knowledge(database).list_shapes(model):
            if "unseen" in shape.treatment:
                self.shapes.retire(database, shape.id)
        # The shapes that were replaced earlier rested on the word too, and would go on settling records.
        for shape, _ in list_confirmations(database, *ALL_TIME):
            if (shape.upstream, shape.model) == (self.upstream, model) and "unseen" in shape.treatment:
                self.shapes.drop_confirmations(database, shape.id)
        self.shapes.drop_words(database, model)
        self._drop_holds(database, model)

    def note_measurement(self, database: Database, need: Need, results: Sequence[RouteResult]) -> Lesson:
        now_us, route = self.clock(), need.route
        old = {key: one for key, one in self.read_knowledge(database).shapes.items() if one.route == route}
        update = apply_results(list(old.values()), self.upstream, results)
        kept = {shape.id: shape for shape in update.shapes}
        measured = {result.deployment for result in results if result.shape}
        confirmed = {
            key: shape
            for key, shape in kept.items()
            if get_deployment(shape) in measured and shape not in update.idle
        }
        # Disproved shapes go first. If the gateway is killed in between, responses only pass unmarked.
        for shape_id in old.keys() - kept.keys():
            self.shapes.retire(database, shape_id)
        for shape_id, shape in confirmed.items():
            self.shapes.confirm(database, shape, now_us, is_new=shape_id not in old)
        for shape in need.due:
            if shape in update.idle:
                self.shapes.note_check(database, shape.id, now_us)

        changes = [change for change in update.changes if change.kind != "unconfirmed"]
        # Gaps that opened meanwhile are not among these, and get a try of their own.
        left = list_gaps([gap.traffic for gap in need.gaps], self.read_knowledge(database))
        if changes and not left and all(result.shape for result in results):
            self.routes.drop_holds(database, [route])
            return Lesson(changes)
        earlier = self.routes.read_holds(database).get(route)
        hold = decide_hold(need, results, left, None if changes else earlier, now_us)
        self.routes.put_hold(database, route, hold)
        is_same = (
            earlier and earlier.cause == hold.cause and (hold.cause == "error" or earlier.why == hold.why)
        )
        return Lesson(changes, hold, not is_same)

    def note_check(self, database: Database, shape: Shape, finding: Finding) -> None:
        now_us = self.clock()
        if finding.status == "same":
            # A response may have contradicted the shape meanwhile, and that withdrawal stands.
            self.shapes.add_confirmations(database, shape, [now_us], confirmed_us=now_us, checked_us=now_us)
        elif finding.status == "differs":
            # It stays due, so that it is checked again at once if SIGHUP restores it.
            self.shapes.withdraw(database, shape.id, now_us)
            self.routes.drop_holds(database, [shape.route])
        else:
            self.shapes.note_check(database, shape.id, now_us)

    def _drop_holds(self, database: Database, model: str) -> None:
        self.routes.drop_holds(
            database, [one for one in self.routes.read_holds(database) if one.model == model]
        )
