"""The columns beside the target that cut or weigh the rows, and the checks on a study's test rows.

Nothing here reads a file.
"""

from msgspec.structs import replace

from colonnade.errors import InputError
from colonnade.experiments.data import builtin
from colonnade.experiments.data.tables.column import fold
from colonnade.plugins import suggestion
from colonnade.settings import Study

BALANCED = "balanced"
SPLITS = ("random", "stratified", "time", "group")


def parse_split(split: str) -> tuple[str, str]:
    """The method, and its column if it has one."""
    method, _, column = split.partition(":")
    method = method.strip().lower()
    if method not in SPLITS or bool(column.strip()) != (method in ("time", "group")):
        raise InputError(
            f"--split cannot be {split!r}{'' if method in SPLITS else suggestion(method, SPLITS)}: "
            "choose random, stratified, time:COL or group:COL"
        )
    return method, column.strip()


def roles(study: Study) -> dict[str, str]:
    """The column for each of `time`, `group` and `weight`. It is a feature only where an agent names it."""
    method, column = parse_split(study.run.split)
    found = {method: column} if column else {}
    if study.data.weight and study.data.weight.lower() != BALANCED:
        found["weight"] = study.data.weight
    return found


def with_test_rows(study: Study) -> Study:
    """The study checked, and with the labels' test file given to any agent whose file is the labels'."""
    data, (method, column) = study.data, parse_split(study.run.split)
    for role, name in roles(study).items():
        if fold(name) == fold(data.target or builtin.TARGET):
            raise InputError(f"{name!r} cannot be both the target and the {role} column")
    if method == "stratified" and data.label_epsilon is not None:
        raise InputError(
            "--split stratified would tell the agents of the true labels, which --label-epsilon hides; "
            "use a random split, or one by time or group"
        )
    if data.test and method in ("stratified", "time"):
        raise InputError(f"--test and --split {method} both choose the test rows; give one of them")
    if data.test and data.test == (data.table or data.labels):
        raise InputError(f"--test {data.test} is the file that is trained on")
    if any(agent.test for agent in study.agent) and not (data.test and data.labels):
        raise InputError(
            "an agent's `test` file needs `labels` and `test` in [data]: add --test FILE, with the test "
            "rows' IDs and labels"
        )
    agents = (
        replace(agent, test=agent.test or data.test) if data.labels and agent.file == data.labels else agent
        for agent in study.agent
    )
    split = f"{method}:{column}" if column else method
    return replace(study, agent=tuple(agents), run=replace(study.run, split=split))
