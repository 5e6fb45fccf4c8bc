"""How a latent image meets observed ones under every pose of a set, by one of several back ends."""

from .centering import centering_move, moved
from .choice import choose, laid_out, poses_of
from .continuous import Continuous, Posed
from .match import PoseMatch, own_parameters
from .members import advice_on_piles, crowding, middle_member, offsets_and_angles, squared_distances
from .operator import Poses
from .path import best_path, loose_prior, node_count
from .warp import Motion
from .windows import Resampled

__all__ = [
    "Continuous",
    "Motion",
    "PoseMatch",
    "Posed",
    "Poses",
    "Resampled",
    "advice_on_piles",
    "best_path",
    "centering_move",
    "choose",
    "laid_out",
    "crowding",
    "loose_prior",
    "middle_member",
    "moved",
    "node_count",
    "offsets_and_angles",
    "own_parameters",
    "poses_of",
    "squared_distances",
]
