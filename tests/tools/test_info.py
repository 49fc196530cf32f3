"""ferry-info, alone, in a job, and on a process that is stuck."""

import os
import re
import signal
import time

from support import (
    BIN,
    VERSION,
    Case,
    mpirun,
    needs_mpi,
    plain_ranks,
    rank_variables,
    run,
    started,
)

INFO = BIN / "ferry-info"
PEER = re.compile(r"^  to rank (\d+) on .+: route (\w+) \(.+\); transports: (.+)$", re.MULTILINE)


class Info(Case):
    def test_alone(self) -> None:
        text = self.succeeds(run(INFO, env={"FERRY_TIMEOUT": "77s"}))
        self.assertIn(VERSION, text)
        self.assertRegex(text, r"UCX.*1\.\d+")
        self.assertRegex(text, r"FERRY_TIMEOUT\W+77")
        self.assertNotIn("to rank", text)

    def test_a_bad_setting_is_named_and_the_rest_still_shown(self) -> None:
        result = run(INFO, env={"FERRY_TIMEOUT": "soon"})
        self.fails(result, 1, "FERRY_TIMEOUT", "soon")
        self.assertIn("UCX", result.stdout)

    def test_options(self) -> None:
        self.assertIn("--dump PID", self.succeeds(run(INFO, "--help")))
        self.assertEqual(self.succeeds(run(INFO, "--version")), f"ferry-info {VERSION}\n")
        self.fails(run(INFO, "--all"), 2, "unknown option '--all'")
        self.fails(run(INFO, "--version", "2"), 2, "unexpected argument '2'")
        self.fails(run(INFO, "--dump"), 2, "needs a process id")
        for text in ("", "0", "-1", "12x", "99999999999"):
            self.fails(run(INFO, "--dump", text), 2, f"'{text}' is not a process id")

    def test_routes_come_in_rank_order(self) -> None:
        text = self.succeeds(plain_ranks(3, INFO))
        self.assertEqual(re.findall(r"^rank (\d+) on ", text, re.MULTILINE), ["0", "1", "2"])
        found = [(peer, route) for peer, route, _ in PEER.findall(text)]
        self.assertEqual(found, [(peer, "ipc") for peer in "120201"])

    def test_settings_show_in_the_routes(self) -> None:
        text = self.succeeds(plain_ranks(2, INFO, env={"FERRY_ROUTE": "staged", "UCX_TLS": "tcp"}))
        self.assertEqual(PEER.findall(text), [("1", "staged", "tcp"), ("0", "staged", "tcp")])

    def test_each_rank_tells_its_wait_mode(self) -> None:
        self.assertIn("\nStream waits: park\n", self.succeeds(run(INFO, env={"FERRY_WAIT": ""})))
        polling = {"FERRY_WAIT": "poll", "FERRY_CUDA": "off"}
        text = self.succeeds(plain_ranks(2, INFO, env=polling))
        self.assertEqual(re.findall(r"^  Stream waits: (.+)$", text, re.MULTILINE), ["poll"] * 2)
        self.fails(run(INFO, env={"FERRY_WAIT": "spin"}), 1, "FERRY_WAIT", "park or poll")

    def test_dump_of_a_process_without_ferry(self) -> None:
        self.fails(run(INFO, "--dump", str(os.getpid())), 1, "has no Ferry communicator")

    def test_dump_of_a_waiting_and_then_stopped_process(self) -> None:
        # Two programs that do not belong together: hello waits for a tag that never comes.
        first, second = rank_variables(2)
        with started(INFO, env=first), started(BIN / "hello", env=second) as waiting:
            deadline = time.monotonic() + 30
            while "tag 7" not in (text := run(INFO, "--dump", str(waiting.pid)).stdout):
                self.assertLess(time.monotonic(), deadline, text)
                time.sleep(0.1)
            self.assertIn("rank 0", text)
            waiting.send_signal(signal.SIGSTOP)
            os.waitpid(waiting.pid, os.WUNTRACED)
            self.fails(run(INFO, f"--dump={waiting.pid}"), 1, "is the process stopped?")
        self.fails(run(INFO, "--dump", str(waiting.pid)), 1, "there is no process")


@needs_mpi
class Mpirun(Case):
    def test_two_ranks_with_no_settings(self) -> None:
        text = self.succeeds(mpirun(2, INFO))
        self.assertEqual([peer for peer, _, _ in PEER.findall(text)], ["1", "0"])
        self.assertEqual(text.count("FERRY_TIMEOUT"), 1)
