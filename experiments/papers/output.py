"""What a reproduction hands back, and the folder that it goes to."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from colonnade.errors import InputError
from colonnade.experiments.report.chapter import Chapter
from colonnade.experiments.report.publish import PAGE, rendered
from colonnade.experiments.store.disk import write_file, writing

QUICK = "This is a quick trial, with too little work for its numbers to be compared with the paper's."
_MARK = ".reproduce"

Progress = Callable[[str, int, int], None]  # what is being run, how many are done, and of how many


@dataclass(frozen=True, eq=False)
class Reproduction:
    title: str
    facts: dict[str, str]
    sections: list[Chapter]

    def write(self, folder: Path, quick: bool) -> Path:
        """Returns the page."""
        files = rendered("reproduction", self.title, self.facts, [QUICK] * quick, self.sections)
        for name, content in files.items():
            write_file(folder / name, content)
        return folder / PAGE


def claim(out: Path, paper: str, quick: bool) -> Path:
    """A subfolder for each paper and depth, so that no results mix. Claim it before the work, not after."""
    folder = out / (f"{paper}-quick" if quick else paper)
    with writing(folder):
        for path in (out, folder):
            if path.exists() and not path.is_dir():
                raise InputError(f"{path} is a file, where a folder is needed; choose another --out")
        if folder.exists() and any(folder.iterdir()) and not (folder / _MARK).exists():
            raise InputError(f"{folder} holds files that are not from this command; choose another --out")
    write_file(folder / _MARK, "")
    return folder
