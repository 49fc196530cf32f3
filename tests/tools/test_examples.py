"""The examples run as their comments and the README say."""

from support import BIN, SOURCE, Case, mpirun, needs_mpi, plain_ranks, run, skip_without_gpu

GREETING = 'rank 1 got "hello" (6 bytes) from rank 0\n'


class Hello(Case):
    @needs_mpi
    def test_under_mpirun(self) -> None:
        self.assertEqual(self.succeeds(mpirun(2, BIN / "hello")), GREETING)

    def test_as_plain_processes(self) -> None:
        self.assertEqual(self.succeeds(plain_ranks(3, BIN / "hello")), GREETING)

    def test_alone_it_says_that_the_peer_is_missing(self) -> None:
        self.fails(run(BIN / "hello"), 1, "peer")


class Readme(Case):
    def test_it_shows_hello_as_it_is(self) -> None:
        readme = SOURCE / "README.md"
        if not readme.exists():
            self.skipTest("there is no README.md")
        program = (SOURCE / "examples" / "hello.c").read_text()
        self.assertLess(program.count("\n"), 30)
        self.assertIn(program, readme.read_text())


class Prefetch(Case):
    def check(self, size: int, device: str, env: dict[str, str]) -> None:
        text = self.succeeds(plain_ranks(size, BIN / "prefetch", env=env))
        line = "rank {} got 8 batches on the " + device + ", with 0 wrong numbers\n"
        self.assertEqual(text, "".join(line.format(rank) for rank in range(size)))


class PrefetchOnCpu(Prefetch):
    def test_alone_and_in_a_ring(self) -> None:
        for size in (1, 3):
            self.check(size, "CPU", {"FERRY_CUDA": "off"})


class PrefetchOnGpu(Prefetch):
    def test_two_ranks(self) -> None:
        skip_without_gpu()
        self.check(2, "GPU", {})


class Stream(Case):
    def test_both_ranks_count_every_hop(self) -> None:
        skip_without_gpu()
        text = self.succeeds(plain_ranks(2, BIN / "stream"))
        self.assertEqual(text, "rank 0 counted 20\nrank 1 counted 20\n")
