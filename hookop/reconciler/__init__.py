"""Change handlers: given an object, run those that are behind and say what to store."""
