import pytest

import fisherkit as fk
from tests.synthetic import TINY, textures


def test_the_map_adds_up_to_the_score_of_the_class_asked_for():
    images, labels = textures(4)
    numbers = [sorted({*labels}).index(label) + 7 for label in labels]
    model = fk.ImageClassifier("svm", settings=TINY).fit(images, numbers)
    best, other = (fk.explain_prediction(model, images[0], label) for label in (None, 9))
    assert (best.label, other.label) == (numbers[0], 9)
    assert other.probability == model.predict_proba(images[:1])[0, 2]
    assert best.heat_map.shape == images[0].shape[:2]
    assert best.heat_map.sum() + best.intercept == pytest.approx(best.score, abs=1e-3)
    with pytest.raises(fk.InputError, match="no class '3'"):
        fk.explain_prediction(model, images[0], 3)
