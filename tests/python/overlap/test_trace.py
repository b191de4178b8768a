from sennit._overlap.trace import without_queueing


def test_a_transfer_that_is_overtaken_keeps_the_link_busy_before_and_after():
    pieces = without_queueing([(0, 5, "overtaken"), (2, 3, "urgent"), (4, 6, "queued"), (7, 8, "alone")])
    assert sorted(pieces) == [
        (0, 2, "overtaken"),
        (2, 3, "urgent"),
        (3, 5, "overtaken"),
        (5, 6, "queued"),
        (7, 8, "alone"),
    ]
