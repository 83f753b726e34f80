"""What a run can be told, for the command line, study files, sweeps and the estimators alike.

`declared` lists the settings, `study` holds one value of each, and `job` checks them together and makes the
job. To add a setting, declare it and use it: a field of `Job` with its name is filled in.
"""

from colonnade.settings.declared import READING, SETTINGS, AgentSpec, Data, LearnerSpec, ReadOptions, Run
from colonnade.settings.study import Study

__all__ = ["READING", "SETTINGS", "AgentSpec", "Data", "LearnerSpec", "ReadOptions", "Run", "Study"]
