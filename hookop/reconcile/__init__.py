"""The reconciler: given an object, run the handlers that are behind and say what to store."""
