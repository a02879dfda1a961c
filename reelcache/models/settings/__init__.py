"""The settings that ``--set`` changes. ``docs/training.md`` and ``docs/cmg.md`` describe each one."""
