import numpy as np
import pytest

from fairhose.models.delay.scores import Scores
from fairhose.reports.delay_scores import picture


@pytest.mark.filterwarnings("error:Glyph")
def test_the_title_stays_text_and_gives_the_error():
    real, zeros = np.geomspace(0.01, 1, 5), np.zeros(5, int)
    scores = Scores(real, 1.1 * real, 0 * real, zeros, zeros, real, 1, 0, 0.0)
    svg = picture(scores, "$a$ on 数据", "svg").decode()
    assert ">$a$ on 数据<" in svg
    assert ">MAPE 10.00%, median 10.00%<" in svg
