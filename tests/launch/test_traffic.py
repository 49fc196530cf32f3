"""What collectives send over the network, as the hosts' interfaces count it."""

import os

import sandbox
from test_hosts import Host, HostsCase

PROGRAM = os.environ.get("FERRY_TEST_COLLECTIVE_RANK", "launch-collective-rank")
BYTES = 12 << 20


def sent_by(host: Host) -> int:
    return int(sandbox.run(*host.enter, "cat", "/sys/class/net/net0/statistics/tx_bytes"))


class TrafficCase(HostsCase):
    def collective(self, places: list[Host], call: str) -> list[sandbox.Process]:
        common = {"FERRY_SIZE": len(places), "FERRY_ROOT": "node0:5000"}
        job = [
            self.start(*host.enter, PROGRAM, call, BYTES, FERRY_RANK=rank, **common)
            for rank, host in enumerate(places)
        ]
        self.assert_job(job, len(places), wrong=0)
        return job


@sandbox.needs_namespaces
class Bytes(TrafficCase):
    def assert_traffic(self, ranks_by_host: list[int], expected: dict[str, list[float]]) -> None:
        """For each call, how many times its message each host sends."""
        hosts = self.make_hosts(len(ranks_by_host))
        places = [host for i, host in enumerate(hosts) for _ in range(ranks_by_host[i])]
        for call, shares in expected.items():
            before = [sent_by(host) for host in hosts]
            self.collective(places, call)
            for i, host in enumerate(hosts):
                sent = (sent_by(host) - before[i]) / BYTES
                self.assertAlmostEqual(sent, shares[i], delta=0.1, msg=f"{call} on {host.name}")

    def test_two_hosts_of_three_ranks(self) -> None:
        self.assert_traffic([3, 3], {"all-reduce": [1, 1], "all-gather": [1 / 2, 1 / 2]})

    def test_uneven_hosts(self) -> None:
        expected: dict[str, list[float]] = {
            "all-reduce": [1, 2, 1],
            "reduce-scatter": [1, 1 + 3 / 6, 4 / 6],
            "all-gather": [5 / 6, 4 / 6, 3 / 6],
            "broadcast": [1, 1, 0],
        }
        self.assert_traffic([3, 1, 2], expected)


@sandbox.needs_namespaces
class Peers(TrafficCase):
    def test_a_large_job_does_not_connect_every_pair(self) -> None:
        """Of 39 others, the signature check reaches 14 nearby and 4 far off, and a rail 2 more."""
        places = [host for host in self.make_hosts(8) for _ in range(5)]
        for call in ("all-reduce", "reduce-scatter", "all-gather", "broadcast"):
            for process in self.collective(places, call):
                self.assertLessEqual(int(process.reports()[0]["peers"]), 20, call)


if __name__ == "__main__":
    sandbox.main()
