import csv
from dataclasses import replace

import numpy as np
import pytest

import fisherkit as fk
from fisherkit.datasets.dataset import Dataset
from fisherkit.encoding.channel import FisherChannel
from fisherkit.errors import InputError
from fisherkit.estimators.classifier import ImageClassifier
from fisherkit.images.samples import as_samples
from fisherkit.reports.folds import write_fold_table
from fisherkit.runtime.context import using
from tests.synthetic import TINY, collages, textures


def classifier(**options):
    return ImageClassifier("svm", features="sift", settings=TINY | {"folds": 2}, **options)


def cross_validate(model, dataset, folds):
    return fk.cross_validate(model, dataset.samples, dataset.labels, dataset.groups, folds=folds)


@pytest.fixture
def dataset():
    images, labels = textures(10)
    return Dataset(as_samples(images), labels)


def test_each_answer_is_that_of_a_model_trained_without_its_fold(dataset):
    result = cross_validate(classifier(), dataset, 2)
    for fold in (1, 2):
        is_held = result.fold == fold
        kept, held = dataset.subset(~is_held), dataset.subset(is_held)
        assert np.unique(held.labels, return_counts=True)[1].tolist() == [5, 5, 5]
        expected = classifier().fit(kept.samples, kept.labels).predict_proba(held.samples)
        np.testing.assert_array_equal(result.probabilities[is_held], expected)


def test_a_cache_never_lends_a_fold_an_encoder_that_saw_its_images(dataset, tmp_path, monkeypatch):
    seen, fit = [], FisherChannel.fit

    def names(holder):
        return {sample.name for sample in holder.samples}

    def spy(channel, source, drawn):
        seen.append(names(source))
        return fit(channel, source, drawn)

    with using(cache=tmp_path):
        classifier().fit(dataset.samples, dataset.labels)
        monkeypatch.setattr(FisherChannel, "fit", spy)
        for n_folds in (5, 6):
            seen.clear()
            folds = cross_validate(classifier(), dataset, n_folds).fold
            assert seen == [names(dataset.subset(folds != f + 1)) for f in range(n_folds)]
        seen.clear()
        cross_validate(classifier(), dataset, 5)
    assert not seen


def test_groups_stay_together_and_may_limit_the_folds(dataset, caplog):
    groups = np.array(list("abc")).repeat(10)
    result = cross_validate(classifier(), replace(dataset, groups=groups), 5)
    assert len(set(zip(groups, result.fold, strict=True))) == len(result.folds) == 3
    assert "groups for 3 folds only, not 5" in caplog.text


def test_unreadable_files_and_untestable_classes_are_named_once(dataset, tmp_path, caplog):
    (broken := tmp_path / "broken.png").write_text("not a picture")
    samples = [*as_samples([broken]), *dataset.samples]
    dataset = Dataset(samples, ["rows", "lonely", *dataset.labels[1:]])
    result = cross_validate(classifier(), dataset, 2)
    assert (result.metrics["n_skipped"], result.metrics["n_images"]) == (1, 29)
    assert np.flatnonzero(result.fold == 0).tolist() == [0, 1]
    assert np.isnan(result.probabilities[:2]).all()
    answers = result.classes[result.probabilities[2:].argmax(axis=1)]
    assert np.mean(answers == dataset.labels[2:]) == result.metrics["top1"] > 0.9
    assert caplog.text.count("broken.png") == caplog.text.count("never tested: lonely") == 1
    with pytest.raises(InputError, match=r"broken\.png"):
        cross_validate(classifier(strict=True), dataset, 2)


def test_what_cannot_be_split_is_refused(dataset):
    with pytest.raises(InputError, match="two groups of each class"):
        cross_validate(classifier(), replace(dataset, groups=np.array(dataset.labels)), 5)
    with pytest.raises(InputError, match="folds is 1"):
        cross_validate(classifier(), dataset, 1)


def test_the_table_of_multi_label_answers(tmp_path):
    images, label_sets = collages(30)
    result = cross_validate(classifier(), Dataset(as_samples(images), label_sets, True), 2)
    write_fold_table(tmp_path / "answers.csv", result)
    rows = list(csv.DictReader((tmp_path / "answers.csv").read_text("utf-8-sig").splitlines()))
    assert [row["label"] for row in rows] == [";".join(sorted(each)) for each in label_sets]
    assert np.mean([row["predicted"] == row["label"] for row in rows]) > 0.6
    written = [float(row["p(rows)"]) for row in rows]
    np.testing.assert_allclose(written, result.probabilities[:, 1], atol=1e-6)


def test_the_columns_are_those_of_a_label_matrix_even_if_one_is_empty():
    images, label_sets = collages(30)
    y = np.array([[name in each for name in ("rows", "none", "columns")] for each in label_sets])
    result = fk.cross_validate(classifier(), images, y.astype(int), folds=2)
    assert result.classes.tolist() == [0, 1, 2]
    assert not result.probabilities[:, 1].any()
    assert np.mean((result.probabilities > 0.5) == y) > 0.85
