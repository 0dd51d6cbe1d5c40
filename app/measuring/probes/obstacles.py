"""What keeps a route from getting a shape. `remedies.py` says what to do about each."""

from enum import StrEnum, auto

from .prompts import SIZES


class Obstacle(StrEnum):
    UNRELATED = auto()
    NO_CACHE = auto()
    READS_LOST = auto()
    NO_READ = auto()
    NO_WRITES = auto()
    DOUBLED = auto()
    HIDDEN_WRITES = auto()
    HIDDEN_READS = auto()
    TOOLS_DIFFER = auto()
    ADAPTIVE_DIFFERS = auto()
    SHORT_CONTEXT = auto()
    NO_PROMPT = auto()

    @property
    def sentence(self) -> str:
        return _SENTENCES[self]


_SENTENCES = {
    Obstacle.UNRELATED: "counts unrelated to the prompt: they don't grow in step with it, however"
    " the cache is counted",
    Obstacle.NO_CACHE: "no cache activity reported: either this model has no cache, or its cache"
    " counts are left out",
    Obstacle.READS_LOST: "reads lost: the warm prompt came back smaller than the cold one,"
    " with no cache read to make it up",
    Obstacle.NO_READ: "no cache read was seen, though writes were: the cache never hit, or a layer"
    " drops the reads",
    Obstacle.NO_WRITES: "reads appear but never writes: the upstream may have none, or hide writes"
    " that it bills",
    Obstacle.DOUBLED: "counts look doubled: all are even, and each short word costs two tokens or more",
    Obstacle.HIDDEN_WRITES: "Chat Completions shows cache writes that Messages hides, so the model"
    " does have them",
    Obstacle.HIDDEN_READS: "Chat Completions shows cache reads that Messages hides, so the model"
    " does have a cache",
    Obstacle.TOOLS_DIFFER: "a request with tools does not show the same counting as one without",
    Obstacle.ADAPTIVE_DIFFERS: "adaptive thinking does not show the same counting as thinking with a budget",
    Obstacle.SHORT_CONTEXT: "the model's context is too short for the probes,"
    f" which need {sum(SIZES[-1])} tokens or more",
    Obstacle.NO_PROMPT: "the answer reports a prompt of zero tokens",
}
