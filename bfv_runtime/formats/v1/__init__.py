"""Version 1 of every format of the runtime, frozen. The samples in tests/data guard it."""
