import numpy as np
import pytest

from fisherkit.explain.heat_map import heat_map


def test_shares_stay_by_their_boxes_and_keep_their_sum():
    boxes = np.array([[0.1, 0.5, 0.3, 0.9], [0.7, 0, 0.9, 0.4], [1, 1, 1, 1]])
    heat = heat_map(np.array([8.0, -3.0, 0.5]), boxes, 50, 100)
    assert heat.sum() == pytest.approx(5.5)
    assert heat[25:45, 10:30].sum() == pytest.approx(8, rel=0.02)
    assert heat[:20, 70:90].sum() == pytest.approx(-3, rel=0.02)


def test_a_patch_across_an_edge_gives_its_share_to_the_objects_side():
    corners = np.stack(np.meshgrid(*[np.arange(0, 0.86, 0.025)] * 2), axis=-1).reshape(-1, 2)
    boxes = np.hstack([corners, corners + 0.15])
    touches = ((boxes[:, :2] < 0.49) & (boxes[:, 2:] > 0.21)).all(axis=1)
    heat = heat_map(touches.astype(float), boxes, 200, 200)
    # Spread evenly, each side would keep 0.3 / 0.425 of it, and the square half.
    assert heat[40:100, 40:100].sum() > 0.65 * heat.sum()


def test_no_patches_give_an_empty_map():
    assert heat_map(np.empty(0), np.empty((0, 4)), 2, 3).tolist() == [[0, 0, 0]] * 2
