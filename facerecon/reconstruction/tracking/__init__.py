"""One person's head through a video, or through frames as they come."""

from facerecon.reconstruction.tracking.result import Track, track
from facerecon.reconstruction.tracking.tracker import TrackedFrame, Tracker

__all__ = ["Track", "TrackedFrame", "Tracker", "track"]
