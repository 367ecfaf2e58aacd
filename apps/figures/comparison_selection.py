"""The error basis and the comparator that a query selects in a comparison."""

from dataclasses import dataclass
from functools import cached_property

from apps.engine.studies.comparison.reports import ErrorBasis, MethodContrast
from apps.engine.studies.statistics import ConfidenceInterval
from apps.figures.figure_context import FigureContext

BASIS_LABELS: dict[ErrorBasis, str] = {
    "fresh": "Fresh seeds",
    "final": "Final test set U",
    "auxiliary": "Auxiliary set T",
}


@dataclass(frozen=True)
class GainEstimate:
    gain: float | None
    interval: ConfidenceInterval | None
    p_value: float | None


@dataclass(frozen=True)
class ContrastSelection:
    context: FigureContext

    @cached_property
    def bases(self) -> dict[ErrorBasis, str]:
        """The label of each basis that has errors. The first is the basis of the verdicts."""
        result = self.context.result
        others = (basis for basis in BASIS_LABELS if any(basis in method.errors for method in result.methods))
        return {basis: BASIS_LABELS[basis] for basis in (result.basis, *others)}

    @cached_property
    def basis(self) -> ErrorBasis:
        return self.context.select_option("basis", list(self.bases))

    @cached_property
    def comparators(self) -> dict[str, str]:
        """The title of each method that others are compared with. The first is the baseline."""
        result = self.context.result
        others = (contrast.against for contrast in result.contrasts if contrast.basis == self.basis)
        return {name: result.get_method(name).title for name in (result.baseline, *others)}

    @cached_property
    def comparator(self) -> str:
        return self.context.select_option("against", list(self.comparators))

    @cached_property
    def contrasts(self) -> list[MethodContrast]:
        return [
            contrast
            for contrast in self.context.result.contrasts
            if (contrast.basis, contrast.against) == (self.basis, self.comparator)
        ]

    @cached_property
    def has_typical_gains(self) -> bool:
        """False for a comparison of format 1, which stored only the paper's statistics."""
        contrasts = self.context.result.contrasts
        return all(contrast.typical_gain is not None or contrast.gain is None for contrast in contrasts)

    def get_estimate(self, contrast: MethodContrast) -> GainEstimate:
        """Return the statistics that the methods table and the gains figure show for `contrast`."""
        if self.has_typical_gains:
            return GainEstimate(contrast.typical_gain, contrast.typical_interval, contrast.corrected_p)
        return GainEstimate(contrast.gain, contrast.interval, contrast.wilcoxon_p)
