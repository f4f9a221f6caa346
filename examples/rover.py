"""The robot of robot.py: it drives over a tiled floor, and its camera is drawn with NumPy."""

import math

import numpy as np
from numpy.typing import NDArray

WIDTH, HEIGHT, HORIZON = 480, 270, 100
TOP_SPEED, TOP_TURN = 2.0, 1.5  # metres and radians a second
_STEP = 0.02  # seconds of motion that count as a straight line

_SKY = np.linspace((70, 120, 200), (205, 225, 245), HORIZON)[:, None, :].astype(np.uint8)
# One colour for each quarter of the floor, so that a picture shows where the robot is.
_TILES = np.array([(60, 150, 90), (200, 120, 60), (70, 110, 200), (170, 80, 160)], np.float32)
_AHEAD = (120 / np.arange(1, HEIGHT - HORIZON + 1, dtype=np.float32))[:, None]  # of each row
_ASIDE = _AHEAD * np.linspace(-0.8, 0.8, WIDTH, dtype=np.float32)
_CLEARNESS = np.exp(-_AHEAD / 12)[:, :, None]


class Rover:
    def __init__(self) -> None:
        self.x, self.y, self.heading = 0.5, 0.5, 0.0
        self._speed = self._turn = self._time = self._stop_at = 0.0

    def drive(self, speed: float, turn: float, *, now: float, seconds: float) -> None:
        """Both go from -1 to 1. After so many seconds with no further command, the robot stops."""
        if not (-1 <= speed <= 1 and -1 <= turn <= 1):
            raise ValueError("speed and turn go from -1 to 1")
        self._move(now)
        self._speed, self._turn, self._stop_at = speed * TOP_SPEED, turn * TOP_TURN, now + seconds

    def look(self, now: float) -> NDArray[np.uint8]:
        """What the camera sees, as RGB."""
        self._move(now)
        cos, sin = math.cos(self.heading), math.sin(self.heading)
        x, y = self.x + _AHEAD * sin + _ASIDE * cos, self.y + _AHEAD * cos - _ASIDE * sin
        shade = 1 - 0.3 * ((np.floor(x) + np.floor(y)) % 2)
        floor = _TILES[(x < 0) + 2 * (y < 0)] * shade[:, :, None]
        picture = np.empty((HEIGHT, WIDTH, 3), np.uint8)
        picture[:HORIZON] = _SKY
        picture[HORIZON:] = floor * _CLEARNESS + _SKY[-1] * (1 - _CLEARNESS)
        return picture

    def _move(self, now: float) -> None:
        while (step := min(now - self._time, self._stop_at - self._time, _STEP)) > 1e-6:
            self.heading = (self.heading + self._turn * step) % math.tau
            self.x += self._speed * step * math.sin(self.heading)
            self.y += self._speed * step * math.cos(self.heading)
            self._time += step
        self._time = now
