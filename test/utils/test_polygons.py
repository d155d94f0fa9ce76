import numpy as np
import pytest
from matplotlib.path import Path

from ood_monitor.utils.polygons import compute_signed_distance


@pytest.mark.parametrize("seed", range(5))
def test_distance_is_to_the_nearest_edge_and_negative_inside(seed):
    random = np.random.default_rng(seed)
    star = random.uniform(0.3, 2, 9) * np.exp(1j * np.sort(random.uniform(-np.pi, np.pi, 9)))
    ring = np.append(star, star[0])[:: (-1) ** seed]
    outline = np.concatenate([np.linspace(*ring[k : k + 2], 2000) for k in range(9)])
    corners = np.column_stack([ring.real, ring.imag])
    for x, y in random.uniform(-2, 2, (50, 2)):
        sign = -1 if Path(corners).contains_point((x, y)) else 1
        for count in 9, 10:  # a ring may repeat its first corner
            distance = compute_signed_distance(corners, count, x, y)
            assert distance == pytest.approx(sign * np.abs(outline - x - 1j * y).min(), abs=2e-3)
