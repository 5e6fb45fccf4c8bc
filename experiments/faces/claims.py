"""The paper's claims on faces, tested against the metrics."""

from typing import Any

from ..results import Claim, Spread

_STUCK = (
    "TCA's components have learned part of the shifts, which is a local optimum of EM. More "
    "steps or restarts may escape it."
)


def claims(metrics: dict[str, Any], restarts: int) -> list[Claim]:
    """Test the claims on the best fits, and report each for the paper's initialization too."""
    departure = f"The best of {restarts} initializations. With the paper's random one alone"
    both = zip(_tested(metrics), _tested(metrics["paper_start"]), strict=True)
    return [kept.beside(papers, departure) for kept, papers in both]


def _tested(metrics: dict[str, Any]) -> list[Claim]:
    likelihood, sharp, share = (metrics[k] for k in ("log_likelihood", "sharpness", "shift_share"))
    gain, area, drawn = (metrics[k] for k in ("gain_over_fa", "footprint", "sample_sharpness"))
    change = abs(likelihood["localized"].values - likelihood["TCA"].values).max()
    stuck = not 3 * share["TCA"].mean < min(share["PCA"].mean, share["FA"].mean)

    def each(values: dict[str, Spread], spec: str) -> str:
        return "; ".join(f"{name} {values[name]:{spec}}" for name in ("PCA", "FA", "TCA"))

    return [
        Claim(
            "Does TCA beat FA by at least 100 nats per image on held-out faces?",
            "",
            f"Gain {gain:.0f}. Log-likelihood: {each(likelihood, '.0f')}",
            "the mean gain over the trials is at least 100",
            gain.mean >= 100,
            further=True,
            why=_STUCK
            if stuck
            else "TCA leaves the shifts to its transformations, but gains "
            "less by that on these images.",
        ),
        Claim(
            "The faces of PCA and FA are blurred, and TCA's are clearer.",
            "“Severely blurred”; “much clearer”",
            f"Sharpness of reconstructed faces: {each(sharp, '.0%')}. "
            f"Of samples: {each(drawn, '.0%')}",
            "TCA has the largest sharpness of both kinds",
            all(s["TCA"].mean > max(s["PCA"].mean, s["FA"].mean) for s in (sharp, drawn)),
            why=_STUCK
            if stuck
            else "TCA has aligned the faces, but the paper's EM converges slowly in "
            "the loadings' scale, which sets the contrast of samples.",
        ),
        Claim(
            "The first five principal components account for shifts.",
            "“Obviously”",
            f"{share['leading_pcs']:.0%} of their variance",
            "on held-out faces, the true offset explains over half of their variance",
            share["leading_pcs"].mean > 0.5,
            why="In these images, expression, light and the head's own movement outweigh the "
            "offsets.",
        ),
        Claim(
            "PCA and FA spend their subspace on shifts, and TCA does not.",
            "Shown as images",
            f"Variance explained by shifts: {each(share, '.0%')}",
            "the offset explains under a third as much of the variance in TCA's as in either other",
            not stuck,
            why=_STUCK,
        ),
        Claim(
            "A varimax rotation localizes TCA's components, and leaves the likelihood unchanged.",
            "Suggested in §5",
            f"A component covers {area['TCA']:.1%} of the pixels, then {area['localized']:.1%}; "
            f"the log-likelihood changes by at most {change:.0e}",
            "the participation ratio falls, and the log-likelihood moves by under 0.01",
            area["localized"].mean < area["TCA"].mean and change < 0.01,
            why="The rotation cannot make these components any more local than they are."
            if change < 0.01
            else "Rounding moves the log-likelihood.",
        ),
    ]
