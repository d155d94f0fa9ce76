import numpy as np
import pytest

from ood_monitor.detection.predictors.projection import Projection


@pytest.mark.parametrize("input_count", [1, 2, 3, 4, 5, 38])
@pytest.mark.parametrize("density", [0, 0.05, 1])
def test_projection_equals_the_matrix_product_and_is_bitwise_independent_of_blocks(
    input_count, density
):
    random = np.random.default_rng(input_count)
    weights = random.normal(size=(input_count, 21)) * (random.random((input_count, 21)) < density)
    rows, project = random.normal(size=(40, input_count)), Projection(weights)
    np.testing.assert_allclose(project(rows), rows @ weights, atol=1e-12)
    np.testing.assert_array_equal(np.vstack([project(row[None]) for row in rows]), project(rows))
