"""The tables, fields and networks of a finished experiment, for exports and comparisons."""

from apps.experiments.models import Experiment
from apps.gallery.contents.plate import PlateContents
from apps.gallery.contents.result_contents import ResultContents

CONTENTS_CLASSES: dict[str, type[ResultContents]] = {"plate": PlateContents}
"""By `result.family`. The default is `ResultContents`."""


def load_result_contents(experiment: Experiment) -> ResultContents | None:
    """Return None until `experiment` is done."""
    if not hasattr(experiment, "outcome"):
        return None
    return CONTENTS_CLASSES.get(experiment.outcome.brief_result.family, ResultContents)(experiment.outcome)
