"""Yes-or-no observations over time, for rules that ask what was seen nearest to a request."""

from bisect import bisect_right
from collections.abc import Hashable
from datetime import datetime, timedelta

REACH = timedelta(days=7)  # an observation says nothing about requests that are further away


class Timelines:
    """One timeline for each subject, such as a deployment. Add a subject's observations in order of time."""

    def __init__(self) -> None:
        self._by_subject: dict[Hashable, tuple[list[datetime], list[bool]]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_subject)

    def add(self, subject: Hashable, moment: datetime, answer: bool) -> None:
        """Append an observation to a subject's timeline. In a run of like answers it may replace the last."""
        moments, answers = self._by_subject.setdefault(subject, ([], []))
        # The middle one of three like answers changes no look-up, so memory does not grow with the traffic.
        if answers[-2:] == [answer, answer] and moment - moments[-2] <= REACH:
            moments[-1] = moment
        else:
            moments.append(moment)
            answers.append(answer)

    def extend(self, later: "Timelines") -> None:
        for subject, (moments, answers) in later._by_subject.items():
            for moment, answer in zip(moments, answers, strict=True):
                self.add(subject, moment, answer)

    def find_nearest(self, subject: Hashable, moment: datetime) -> tuple[bool | None, bool | None]:
        """Return the last answer up to `moment`, and the first after it. None means none within reach."""
        if subject not in self._by_subject:
            return None, None
        moments, answers = self._by_subject[subject]
        before = after = None
        index = bisect_right(moments, moment)
        if index > 0 and moment - moments[index - 1] <= REACH:
            before = answers[index - 1]
        if index < len(moments) and moments[index] - moment <= REACH:
            after = answers[index]
        return before, after
