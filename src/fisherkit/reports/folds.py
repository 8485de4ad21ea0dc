"""The answers of a cross-validation, as a table and as a page."""

from pathlib import Path
from typing import Any

import numpy as np

from fisherkit.datasets.csv_output import write_csv
from fisherkit.evaluation.cross_validation import CrossValidation
from fisherkit.evaluation.outcomes import outcomes_of


def write_fold_table(path: Path, result: CrossValidation) -> None:
    """A row for each image: its label, its answer, and the probability of every class."""
    outcomes, dataset = outcomes_of(result._predictions), result._predictions.dataset
    names = np.array(outcomes.names, dtype=object)
    columns: dict[str, Any] = {
        "path": [sample.name for sample in dataset.samples],
        **({} if dataset.groups is None else {"group": dataset.groups}),
        "fold": result.fold[result.fold > 0],
        "label": [";".join(names[flags]) for flags in outcomes.is_positive],
        "predicted": [";".join(names[flags]) for flags in outcomes.is_given],
    }
    columns |= zip((f"p({n})" for n in names), outcomes.probabilities.round(6).T, strict=True)
    write_csv(path, list(columns), zip(*columns.values(), strict=True))


def write_fold_report(path: Path, result: CrossValidation, title: str) -> None:
    """The report of `evaluate`, with each fold's score."""
    from fisherkit.reports.evaluation import write_evaluation_report  # slow to import

    write_evaluation_report(path, result._predictions, result._first, title, result.folds)
