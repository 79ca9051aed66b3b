"""The parts, put together into a running operator."""
