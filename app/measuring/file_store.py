"""The store of the `measure` command, which writes its shapes file once, after all models."""

from dataclasses import dataclass

from .budget import Revealed
from .probes.driver import Job, Measurement


@dataclass
class FileStore:
    """Hands out one job, and keeps its measurement in memory until the command writes the file."""

    job: Job
    measurement: Measurement | None = None

    async def prepare_job(self) -> Job:
        return self.job

    async def save(self, measurement: Measurement, revealed: Revealed) -> None:
        self.measurement = measurement
