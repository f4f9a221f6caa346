"""What an audio decoder tells the stats."""

from typing import Any

import attrs


@attrs.define
class PlayedSound:
    """The fields are those of `RtpStreamStats`."""

    played_time: float = 0.0
    concealed_time: float = 0.0
    concealments: int = 0
    recovered_time: float = 0.0

    def take(self) -> "PlayedSound":
        """What has been added since the last call."""
        taken = attrs.evolve(self)
        self.played_time = self.concealed_time = self.recovered_time = 0.0
        self.concealments = 0
        return taken

    def add(self, other: "PlayedSound") -> None:
        self.played_time += other.played_time
        self.concealed_time += other.concealed_time
        self.concealments += other.concealments
        self.recovered_time += other.recovered_time

    def stats(self) -> dict[str, Any]:
        return {name: round(value, 6) for name, value in attrs.asdict(self).items()}
