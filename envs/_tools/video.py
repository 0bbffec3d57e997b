"""Films from frames: in a file, or inline in a notebook."""

import base64
import dataclasses
import functools

import numpy as np
from numpy.typing import ArrayLike

from jumpylite._util.checks import check_video_path, import_extra
from jumpylite._util.files import PathLike, atomic, file_path

# Players slow a GIF down when its frames come faster than this.
_GIF_MAX_FPS = 50


def save_video(frames: ArrayLike, path: PathLike, fps: float) -> None:
    """Write uint8 `frames` `(T, height, width, 3)` to an `.mp4` or `.gif` file.

    `fps=1 / env.dt` plays them in real time. A GIF drops frames to keep that speed.
    """
    check_video_path(path := file_path(path))
    film = _encoded(np.asarray(frames), fps, path.suffix.lower())
    with atomic(path) as file:
        file.write(film)


def _encoded(frames: np.ndarray, fps: float, extension: str) -> bytes:
    if frames.dtype != np.uint8 or frames.ndim != 4 or frames.shape[-1] != 3 or not frames.size:
        raise ValueError(
            "frames must be uint8 of shape (T, height, width, 3), as env.render gives for a list "
            f"of states; got {frames.dtype} of shape {frames.shape}."
        )
    if not 0 < fps < np.inf:
        raise ValueError(f"fps must be above 0, got {fps!r}. For real time, pass 1 / env.dt.")
    import_extra("av", "render")
    encode = functools.partial(import_extra("imageio.v3", "render").imwrite, extension=extension)
    if extension == ".gif":
        # A GIF counts time in hundredths of a second.
        hundredths = round(100 / min(fps, _GIF_MAX_FPS))
        shown = np.arange(0, len(frames), hundredths * fps / 100).astype(int)
        return encode("<bytes>", frames[shown], duration=10 * hundredths, loop=0)
    _, height, width, _ = frames.shape
    even = np.pad(frames, [(0, 0), (0, height % 2), (0, width % 2), (0, 0)], "edge")
    return encode("<bytes>", even, plugin="pyav", codec="h264", fps=fps)  # It needs even sides.


@dataclasses.dataclass(frozen=True)
class _InlineVideo:
    mp4: bytes = dataclasses.field(repr=False)

    def _repr_html_(self) -> str:
        source = "data:video/mp4;base64," + base64.b64encode(self.mp4).decode()
        return f'<video src="{source}" controls autoplay loop muted></video>'


def show_video(frames: ArrayLike, fps: float) -> _InlineVideo:
    """Return a film of `frames` `(T, height, width, 3)` that plays as a notebook cell's value."""
    return _InlineVideo(_encoded(np.asarray(frames), fps, ".mp4"))
