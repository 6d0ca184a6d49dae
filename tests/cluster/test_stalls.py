from reca_search.cluster.stalls import Stalls


class Clock:
    now = 0

    def __call__(self):
        return self.now

    def lines_within(self, seconds, line_due):
        lines = {}
        for _ in range(seconds):
            self.now += 1
            if line := line_due():
                lines[self.now] = line
        return lines


def test_a_hang_is_mentioned_ever_less_often_but_every_hour():
    stalls = Stalls(clock := Clock())
    stalls.begin("id", "trial 0", "node a")
    lines = clock.lines_within(13_000, stalls.without_epoch)
    assert list(lines) == [60, 180, 540, 1620, 4860, 8460, 12060]
    assert lines[180] == "trial 0 on node a: waited 0:03:00 for an epoch to end; none has ended yet"


def test_long_epochs_are_no_stall_once_one_has_ended():
    stalls = Stalls(clock := Clock())
    stalls.begin("id", "trial 0", "node a")
    clock.now += 1000
    for seconds in (900, 1000, 800):
        stalls.epoch_ended("id")
        assert clock.lines_within(seconds, stalls.without_epoch) == {}
    stalls.epoch_ended("id")
    assert list(clock.lines_within(3000, stalls.without_epoch).values()) == [
        "trial 0 on node a: waited 0:50:00 for an epoch to end; the longest so far took 1,000.0 s"
    ]


def test_jobs_without_a_worker_share_one_line_until_they_end():
    stalls = Stalls(clock := Clock())
    for number in range(6):
        stalls.begin(str(number), f"trial {number}")
        clock.now += 1
    stalls.end("1")
    assert clock.lines_within(150, stalls.without_worker) == {
        60: "trial 0; trial 2; trial 3 and 2 more: waited 0:01:00 for a worker"
    }
    assert stalls.without_epoch() is None
