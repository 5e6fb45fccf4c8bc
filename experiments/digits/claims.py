"""The paper's claims on digits, and our further questions, tested against the metrics."""

from typing import Any

from ..results import Claim, Spread
from .classifiers import FROM_FA
from .config import DigitsConfig

PAPER = {"k-NN": 7.6, "FA": 3.2, "TCA": 2.7}  # Table 1, in percent
_OTHER_IMAGES = (
    "The paper's figures are from one training set and 1000 test images, on which each is "
    "uncertain by half a point. Its split and its shears are not known."
)


def claims(metrics: dict[str, Any], config: DigitsConfig) -> list[Claim]:
    """Test the claims, and answer the questions."""
    return _papers(metrics) + _questions(metrics["error_percent"], config)


def _papers(metrics: dict[str, Any]) -> list[Claim]:
    errors, share = metrics["error_percent"], metrics["shear_share"]
    neighbours = ", ".join(f"{k:.0f}" for k in metrics["neighbours"].values)
    return [
        Claim(
            f"TCA's error is as low as {PAPER['TCA']}%.",
            f"{PAPER['TCA']}%",
            f"Error in %: {errors['TCA']:.2f}",
            f"the mean error is at most {PAPER['TCA']}%",
            errors["TCA"].mean <= PAPER["TCA"],
            why=_OTHER_IMAGES,
        ),
        Claim(
            "TCA's error is half a point below FA's.",
            f"{PAPER['TCA']}% against {PAPER['FA']}%",
            _versus(errors, "TCA", "FA"),
            "the mean difference is at least 0.5 points",
            _lead(errors, "TCA", "FA").mean >= 0.5,
            why=_OTHER_IMAGES,
        ),
        Claim(
            "FA's error is below k-NN's.",
            f"{PAPER['FA']}% against {PAPER['k-NN']}%",
            f"{_versus(errors, 'FA', 'k-NN')} (k = {neighbours})",
            "the mean error is lower, with k chosen by leave-one-out",
            _lead(errors, "FA", "k-NN").mean > 0,
            why=_OTHER_IMAGES,
        ),
        Claim(
            "FA spends components on slant, which TCA leaves to its transformations.",
            "Shown as images",
            f"Fraction of the components' variance, over the classes: FA {share['FA']:.0%}; "
            f"TCA {share['TCA']:.0%}",
            "less of TCA's variance lies along the mean's sideways shift and shear",
            share["TCA"].mean < share["FA"].mean,
        ),
    ]


def _questions(errors: dict[str, Spread], config: DigitsConfig) -> list[Claim]:
    def reliably(question: str, paper: str, better: str, worse: str) -> Claim:
        wins = _lead(errors, better, worse).values > 0
        ours, rule = _versus(errors, better, worse), "the error is lower on every draw"
        why = f"It is lower on {wins.sum()} of the {len(wins)} draws."
        return Claim(question, paper, ours, rule, wins.all(), further=True, why=why)

    departure = (
        f"Each class is initialized from its fitted FA and takes {config.steps} more steps, and "
        f"each transformation has a pseudo-count of {config.prior_count:g}."
    )
    return [
        Claim(
            "Is TCA's error at most 3.0%?",
            f"{PAPER['TCA']}%",
            f"Error in %: {errors['TCA']:.2f}",
            "the mean error is at most 3.0%",
            errors["TCA"].mean <= 3.0,
            further=True,
            why=f"The draws range from {errors['TCA'].values.min():.2f}% to "
            f"{errors['TCA'].values.max():.2f}%.",
        ),
        reliably(
            "Does a regularized prior over the transformations reliably help?",
            "Left open: “we believe there was some overfitting”",
            "TCA, regularized",
            "TCA",
        ),
        reliably("Does TCA reliably beat a support vector machine?", "Left open", "TCA", "SVM"),
        Claim(
            "Does TCA do better when initialized from FA, with the regularized prior?",
            "",
            _versus(errors, FROM_FA, "TCA"),
            "the mean error is below that of the paper's protocol",
            _lead(errors, FROM_FA, "TCA").mean > 0,
            further=True,
            why="This initialization was chosen on the CEDAR digits, and need not suit others.",
            departure=departure,
        ),
        Claim(
            f"Does TCA from FA, with the regularized prior, reach the paper's {PAPER['TCA']}%?",
            f"{PAPER['TCA']}%",
            f"Error in %: {errors[FROM_FA]:.2f}",
            f"the mean error is at most {PAPER['TCA']}%",
            errors[FROM_FA].mean <= PAPER["TCA"],
            further=True,
            why=_OTHER_IMAGES,
            departure="As in the row above.",
        ),
    ]


def _lead(errors: dict[str, Spread], better: str, worse: str) -> Spread:
    return Spread(errors[worse].values - errors[better].values)


def _versus(errors: dict[str, Spread], better: str, worse: str) -> str:
    both = f"Error in %: {errors[better]:.2f} against {errors[worse]:.2f}"
    return f"{both}; the difference is {_lead(errors, better, worse):.2f}"
