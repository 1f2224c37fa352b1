"""What an estimator has to tell its user about the model."""

import warnings


class Notes(list[str]):
    """Sentences, each kept once."""

    def add(self, note: str) -> None:
        if note not in self:
            self.append(note)

    def warn(self, note: str) -> None:
        """For what also the user of a single attack must know, who never reads the notes."""
        if note not in self:
            self.append(note)
            warnings.warn(note, stacklevel=2)
