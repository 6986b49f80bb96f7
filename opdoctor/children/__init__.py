"""Child processes: deadlines, clean-up and the worker protocol. Nothing else starts one."""
