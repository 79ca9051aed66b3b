"""Reading a file that grows."""


class Tail:
    def __init__(self, path):
        self._path, self._offset = path, 0

    def new_text(self):
        """The whole lines that have come since the last call."""
        with self._path.open("rb") as file:
            file.seek(self._offset)
            content = file.read()
        whole = content[: content.rfind(b"\n") + 1]
        self._offset += len(whole)
        return whole.decode()
