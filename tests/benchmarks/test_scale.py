def test_it_gives_the_growth_for_each_pair(fairhose):
    assert "per pair: time" in fairhose("bench", "scale", "--hosts=40").out
