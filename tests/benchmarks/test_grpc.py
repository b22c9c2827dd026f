def test_it_compares_with_a_bare_exchange(fairhose):
    assert "bare gRPC" in fairhose("bench", "grpc", "--size=32_4_6", "--repeats=1").out
