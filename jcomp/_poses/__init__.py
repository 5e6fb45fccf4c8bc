"""How a latent image meets observed ones under every pose of a set, by one of several back ends."""

from .centering import centering_move, moved
from .choice import choose, laid_out, poses_of
from .match import PoseMatch
from .members import advice_on_piles, crowding, offsets_and_angles, squared_distances
from .operator import Poses
from .path import best_path, loose_prior, node_count
from .warp import Motion
from .windows import Resampled

__all__ = [
    "Motion",
    "PoseMatch",
    "Poses",
    "Resampled",
    "advice_on_piles",
    "best_path",
    "centering_move",
    "choose",
    "laid_out",
    "crowding",
    "loose_prior",
    "moved",
    "node_count",
    "offsets_and_angles",
    "poses_of",
    "squared_distances",
]
