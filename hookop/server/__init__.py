"""The FastAPI app, and the thread that serves it."""
