"""The rules, as pure functions: no I/O, no clock, and no third-party import but the JSON codec."""
