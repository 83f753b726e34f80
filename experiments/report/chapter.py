"""A section of a page, with its words, figures and tables."""

from dataclasses import dataclass, field

from matplotlib.figure import Figure

from colonnade.experiments.report import captions, style, tradeoff
from colonnade.experiments.report.panels import Panel
from colonnade.experiments.report.table import ResultTable
from colonnade.experiments.report.tradeoff import Cost, Extras

SERIES, PANELS, ROWS = 9, 6, 4  # what one figure holds and stays legible; the rest go on in further ones


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    files: dict[str, bytes]  # by suffix


@dataclass(eq=False)
class Chapter:
    title: str
    words: list[str] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    tables: list[ResultTable] = field(default_factory=list)

    def draw(self, name: str, caption: str, figure: Figure) -> None:
        earlier = sum(picture.name.rstrip("-0123456789") == name for picture in self.pictures)
        self.pictures.append(Picture(name + f"-{earlier + 1}" * bool(earlier), caption, style.render(figure)))

    def tabulate(self, *made: ResultTable) -> None:
        self.tables += [table for table in made if table.rows]

    def plot(self, name: str, opening: str, cost: Cost, panels: list[Panel], extras: Extras) -> None:
        """Scores against a cost, in as many figures as that takes."""
        for some, labels in figures_of([p for p in panels if any(map(cost.placed, p.series))]):
            points = [point for panel in some for series in panel.series for point in series.drawn]
            said = [opening]
            if not points[0].step:
                said.append(captions.means(points, "bands and bars" if extras.bands else None))
            if extras.front and not points[0].step and any(series.ships for series in some[0].series):
                said.append("The Pareto front leaves out what ships attributes.")
            if any(len(label) > style.LEGEND_ROOM for label in labels):
                said += captions.series(some, labels)
            figure = tradeoff.score_against(cost, some, labels, extras)
            self.draw(name, " ".join(said + captions.shared(some)), figure)


def figures_of(panels: list[Panel], most: int = PANELS) -> list[tuple[list[Panel], list[str]]]:
    """The panels and the series' legends of each figure. A series looks the same in all its panels."""
    methods = {series.legend: series.method for panel in panels for series in panel.series}
    pages: list[list[str]] = [[]]
    for method in dict.fromkeys(methods.values()):  # a method's series stay together
        for labels in captions.pages([label for label, own in methods.items() if own == method], SERIES):
            if len(pages[-1]) + len(labels) > SERIES:
                pages.append([])
            pages[-1] += labels
    return [
        (some, page)
        for page in pages
        for some in captions.pages(
            [p for p in panels if any(s.drawn and s.legend in page for s in p.series)], most
        )
    ]
