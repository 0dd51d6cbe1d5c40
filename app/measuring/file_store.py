"""The store of `measure`, which writes its shapes file once, from all the models that were finished."""

from dataclasses import dataclass

from .budget import Revealed
from .probes.driver import Job, Measurement


@dataclass
class FileStore:
    job: Job
    measurement: Measurement | None = None

    async def prepare_job(self) -> Job:
        return self.job

    async def save(self, measurement: Measurement, revealed: Revealed) -> None:
        self.measurement = measurement
