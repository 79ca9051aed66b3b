"""The controller and the reconciler in separate processes: `hookop serve`, `hookop watch` and Metacontroller."""
