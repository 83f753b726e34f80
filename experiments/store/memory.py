"""A finished run that is held in memory, as an estimator's is. It is read like a folder."""

from pathlib import Path
from typing import Any

from colonnade.errors import InputError
from colonnade.experiments.data.new_rows import Schema
from colonnade.experiments.store.folder import RunFolder, part_name, sealed
from colonnade.experiments.store.models import dump_part, load_part
from colonnade.experiments.store.staging import Staging
from colonnade.settings import IN_MEMORY, Study, as_toml, as_tree, from_tree


class RunInMemory(RunFolder):
    def __init__(
        self, study: Study, summary: dict[str, Any], files: dict[str, bytes], model: list[tuple[Any, Schema]]
    ) -> None:
        """`files` are all but the summary and the `model`, which has each party's part by rank."""
        super().__init__(Path(IN_MEMORY))
        self.study, self.summary, self._files, self._model = study, summary, files, model

    def part(self, rank: int, checksum: str | None = None) -> tuple[Any, Schema]:
        return self._model[rank]

    def save(self, out: Path, overwrite: bool) -> None:
        if not self._files:
            raise InputError(
                "this estimator was pickled by a release that kept too little for a run; fit it again"
            )
        files = {part_name(rank): dump_part(*part) for rank, part in enumerate(self._model)} | self._files
        staging = Staging(out, False, overwrite)
        try:
            staging.begin(self.summary["identity"], as_toml(self.study))
            staging.finish(files, sealed(self.summary, files))
        finally:
            staging.release()

    def packed(self) -> dict[str, Any]:
        """For a pickle: plain values and the bytes of the stored parts, which name no class of ours."""
        apart: list[Any] = []
        model = [dump_part(*part, apart) for part in self._model]
        return {
            "study": as_tree(self.study),
            "summary": self.summary,
            "files": self._files,
            "model": model,
            "apart": apart,
        }

    @classmethod
    def unpacked(cls, packed: dict[str, Any]) -> "RunInMemory":
        model = [load_part(data, "the pickle", apart=packed["apart"]) for data in packed["model"]]
        return cls(from_tree(packed["study"], "the pickle: "), packed["summary"], packed["files"], model)
