"""What a run is told: the study file's form, and completing and checking it."""
