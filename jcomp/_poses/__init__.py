"""How a latent image meets observed ones under every pose of a set, by one of several back ends."""

from .centering import centering_move, moved
from .choice import choose, laid_out, poses_of
from .match import PoseMatch
from .members import advice_on_piles, crowding, offsets_and_angles, squared_distances
from .operator import Poses
from .warp import Motion
from .windows import Resampled

__all__ = [
    "Motion",
    "PoseMatch",
    "Poses",
    "Resampled",
    "advice_on_piles",
    "centering_move",
    "choose",
    "laid_out",
    "crowding",
    "moved",
    "offsets_and_angles",
    "poses_of",
    "squared_distances",
]
