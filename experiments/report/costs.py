"""Scores against what a run costs beside its training bytes: time, energy, and the bits of a prediction."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from colonnade.experiments.report import captions, naming, tables
from colonnade.experiments.report.arranging import arrange
from colonnade.experiments.report.chapter import Chapter
from colonnade.experiments.report.grouping import varied
from colonnade.experiments.report.panels import Panel
from colonnade.experiments.report.records import Record, Results
from colonnade.experiments.report.table import Heading
from colonnade.experiments.report.tradeoff import Cost, Extras


class Quantity(NamedTuple):
    """Something that a run may have spent."""

    name: str  # of its figure and of its column
    title: str
    of: Callable[[Record], float | None]
    show: Callable[[float], str]

    @property
    def cost(self) -> Cost:
        return Cost.logarithmic(self.title, lambda point: point.mean(self.of), self.show)

    @property
    def column(self) -> tuple[Heading, Callable[[Record], float | None]]:
        return Heading(self.name.replace("-", "_"), self.title, self.show), self.of

    def plot(self, section: Chapter, panels: list[Panel], extras: Extras) -> None:
        if not panels:
            return
        opening = f"{captions.subject(panels)} against {self.title[0].lower()}{self.title[1:]}."
        section.plot(f"error-{self.name}", opening, self.cost, panels, extras)


def _of_network(key: str) -> Callable[[Record], float | None]:
    return lambda run: run.network.get(key)


_BITS = Quantity("predict-bits", "Bits for a prediction", lambda run: run.predict_bits, naming.number)
_TIME = Quantity("virtual-time", "Virtual time in training", _of_network("virtual_seconds"), naming.seconds)
_ENERGY = Quantity("joules", "Energy in training", _of_network("joules"), naming.joules)
_HOPS = Quantity("hop-bytes", "Bytes over all hops", _of_network("hop_bytes"), naming.size)
_BUSIEST = Quantity(
    "busiest", "Busiest node", lambda run: run.network.get("busiest", {}).get("bytes"), naming.size
)


def chapter(results: Results, panels: list[Panel], metrics: Sequence[str], extras: Extras) -> Chapter:
    section = Chapter("Predictions, time and energy")
    sound = [record for record in results.records if record.counts]
    if any(record.network for record in sound):
        section.words.append(
            "Time and energy are modelled, not measured. They are those of setup and training, with every "
            "hop and every retry."
        )
    if results.swept and len({_BITS.of(record) for record in sound} - {None}) > 1:
        limited = "predict_bits" in varied(results.records) and not results.along
        _BITS.plot(section, arrange(results, metrics, "predict_bits") if limited else panels, extras)
    clocked = any(record.routed for record in sound)  # if not, the links' chapter has the time
    for quantity in (*[_TIME] * clocked, _ENERGY) if results.swept else ():
        quantity.plot(section, panels, extras)
    columns = [each.column for each in (_BITS, _TIME, _ENERGY, _HOPS, _BUSIEST)]
    section.tabulate(tables.means("costs", "What each setting costs, as means over seeds.", panels, columns))
    return section
