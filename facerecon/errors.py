"""The errors that facerecon raises on purpose. Each message is one line that names the cause."""


class FaceReconError(Exception):
    """Base of every error below."""


class PhotoError(FaceReconError):
    """A photo is missing, empty, cut off, too large or not an image."""


class VideoError(FaceReconError):
    """A video is missing, empty, too large, or holds no frame that can be read."""


class NoFaceError(FaceReconError):
    """A photo was read, and holds no face."""


class DownloadError(FaceReconError):
    """A pretrained network is not in the cache and could not be fetched."""


class DeviceError(FaceReconError):
    """The requested device is not on this machine."""


class ModelError(FaceReconError):
    """A morphable model is unknown or unreadable."""


class ResultError(FaceReconError):
    """A result folder is incomplete, or was written by a newer facerecon."""


class OptionError(FaceReconError, ValueError):
    """An option has a value that facerecon does not take."""


class MissingExtraError(FaceReconError, ImportError):
    """An optional dependency is not installed."""


class ClusterError(FaceReconError):
    """A Ray cluster cannot be reached, or cannot go on with a batch."""


class TrainingError(FaceReconError):
    """Training has stopped making progress."""


class DataError(FaceReconError):
    """A scan, a landmark file or a benchmark's folder is not as its format says."""


class NoFaceWarning(UserWarning):
    """A picture was enlarged, and no face in it was restored."""


class NoRigWarning(UserWarning):
    """A GLB was written without morph targets, since the model that made the result is not here."""


class DamagedVideoWarning(UserWarning):
    """A video is cut off or damaged, and the frames that could be read were used."""


class OtherFaceWarning(UserWarning):
    """Some frames of a video were left alone, as their face seems not to be the tracked person's."""


class TurnedFaceWarning(UserWarning):
    """Some frames of a video were not redrawn, as their head is turned too far for the method."""
