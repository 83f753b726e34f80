"""What a run can be told, for the command line, study files, sweeps and the estimators alike.

`declared` lists the settings, and `study` holds one value of each. To add a setting, declare it and use it: a
field of `Job` with its name is filled in.
"""

from colonnade.settings.declared import (
    IN_MEMORY,
    READING,
    SETTINGS,
    AgentSpec,
    Data,
    LearnerSpec,
    Long,
    ReadOptions,
    Run,
    names_edges,
    names_radio,
)
from colonnade.settings.setting import Section, Setting, as_list, key_name, literal, names, without_numpy
from colonnade.settings.study import (
    READ_LISTS,
    Slurm,
    Study,
    as_toml,
    as_tree,
    claims,
    from_tree,
    home_of,
    overlaid,
    qualified,
)
