"""ferry-bench: its rows, its JSON and its refusals. No test here judges a speed."""

import importlib.util
import json
import os
import sys
from collections.abc import Callable
from itertools import product
from typing import Any

from support import (
    BIN,
    SOURCE,
    VERSION,
    Case,
    Result,
    mpirun,
    needs_mpi,
    plain_ranks,
    run,
    skip_without_gpu,
    without_sanitizers,
)

BENCH = BIN / "ferry-bench"
SWEEPS = ["pingpong", "bandwidth", "two-way", "chain"]
COLLECTIVES = ["allreduce", "allgather", "reduce-scatter", "alltoall"]
TIMED = [*SWEEPS, "rate", "exchange", "ring", *COLLECTIVES]
SOLVERS = ["solver", "solver-sum"]
VARIANTS = ["ferry", "ferry-poll", "ferry-post"]
SCATTERED = ["column", "segments", "blocks"]

Row = dict[str, Any]


class BenchCase(Case):
    def bench(self, launch: Callable[..., Result], size: int, options: str) -> list[Row]:
        """Runs briefly, and keeps the table and the document for further questions."""
        output = self.folder / "out.json"
        result = launch(size, BENCH, "-t", "0.002", "-o", output, *options.split())
        self.table, self.complaints = self.succeeds(result), result.stderr
        self.document = self.read_json("out.json")
        self.assertEqual(self.document["version"], 1)
        self.assertEqual(self.document["job"]["ranks"], size)
        rows: list[Row] = self.document["rows"]
        self.assertEqual([row for row in rows if not row["data_ok"]], [])
        self.assertEqual(self.table.count("  ok\n"), len(rows))
        return rows

    def has_rows(self, rows: list[Row], **columns: list[Any]) -> None:
        found = [tuple(row[name] for name in columns) for row in rows]
        self.assertCountEqual(found, product(*columns.values()))

    def routes(self, rows: list[Row]) -> set[tuple[str, str, str | None]]:
        return {(row["library"], row["memory"], row["route"]) for row in rows}


class Options(BenchCase):
    def test_help_lists_the_choices(self) -> None:
        text = self.succeeds(run(BENCH, "--help"))
        for name in [
            *TIMED,
            *SCATTERED,
            *SOLVERS,
            "solver-graph",
            "flood",
            "host",
            "cpu",
            "gpu",
            *VARIANTS,
            "mpi",
            "ucx",
            "nccl",
        ]:
            self.assertRegex(text, rf"\n  {name} ")

    def test_version(self) -> None:
        self.assertEqual(self.succeeds(run(BENCH, "--version")), f"ferry-bench {VERSION}\n")

    def test_bad_options_are_named(self) -> None:
        cases = {
            "--fast": "unknown option '--fast'",
            "-x": "unknown option '-x'",
            "chain": "unexpected argument 'chain'",
            "--sizes": "--sizes needs a value",
            "-w chain,chian": "'chian' is not one of pingpong, bandwidth",
            "-w chain,": "'' is not one of",
            "-m disk": "--memory: 'disk' is not one of host, cpu, gpu",
            "-l gloo": "--libraries: 'gloo'",
            "-s 0": "'0' is not a size",
            "-s -4": "'-4' is not a size",
            "-s 4X": "'4X' is not a size",
            "-s 2G": "'2G' is not a size from 1 to 1G",
            "-s 99999999999999999999999": "is not a size",
            "-s 1M:4K": "runs backwards",
            "-s 1:1G,3:512M": "at most 40",
            "-b 6": "--batches: '6' is not a whole number from 7",
            "-t nan": "--time: 'nan'",
            "-t 0": "--time: '0'",
            "--count 1e6": "--count: '1e6'",
            "--pair 1": "two different ranks",
            "--pair 1,1": "two different ranks",
            "--bootstrap ssh": "'ssh' is not one of auto, mpi, ferry",
        }
        for options, complaint in cases.items():
            with self.subTest(options):
                self.fails(run(BENCH, *options.split()), 2, complaint)

    def test_a_job_that_cannot_run_is_refused(self) -> None:
        self.fails(run(BENCH, "-m", "host"), 1, "two ranks or more")
        self.fails(plain_ranks(2, BENCH, "-m", "host", "--pair", "0,2"), 1, "from 0 to 1")
        hidden = {"CUDA_VISIBLE_DEVICES": ""}
        self.fails(plain_ranks(2, BENCH, "-m", "gpu", env=hidden), 1, "need no GPU")
        self.fails(plain_ranks(2, BENCH, "-m", "host", "-l", "mpi"), 1, "nothing could be measured")
        missing = self.folder / "no" / "out.json"
        self.fails(
            plain_ranks(2, BENCH, "-m", "host", "-l", "ferry", "-o", missing), 1, str(missing)
        )


class Alone(BenchCase):
    """Plain processes, with no MPI."""

    def test_every_timed_workload(self) -> None:
        options = f"-l ferry -m host,cpu -s 3,4099,64KiB -w {','.join(TIMED)}"
        rows = self.bench(plain_ranks, 2, options)
        self.has_rows(rows, workload=TIMED, memory=["host", "cpu"], bytes=[3, 4099, 65536])
        self.assertEqual(self.routes(rows), {("ferry", "host", "host"), ("ferry", "cpu", "ipc")})
        for row in rows:
            self.assertEqual(row["batches"], 7)
            self.assertGreater(row["median_us"], 0)
            if row["rounds"] > 1:
                self.assertGreater(row["p99_us"], 0)
            if "gb_per_s" in row:
                self.assertAlmostEqual(
                    row["gb_per_s"] * row["median_us"] * 1e3 / row["bytes"], 1, 5
                )

    def test_json_on_stdout_and_the_fall_back_to_host_memory(self) -> None:
        command = [BENCH, "--json", "-t", "0.01", "-l", "ferry,mpi", "-w", "chain", "-s", "8:32"]
        result = plain_ranks(2, *map(str, command), env={"CUDA_VISIBLE_DEVICES": ""})
        document = json.loads(self.succeeds(result))
        self.has_rows(document["rows"], memory=["host"], library=["ferry"], bytes=[8, 16, 32])
        self.assertIn("skipped", document["libraries"][1])
        self.assertIn("so this run uses host memory", result.stderr)

    def test_workloads_with_figures_of_their_own(self) -> None:
        options = "-l ferry -m cpu -s 256K -w overlap,interference,first"
        overlap, interference, first = self.bench(plain_ranks, 2, options)
        self.assertGreater(
            min(overlap["transfer_us"], overlap["compute_us"], overlap["both_us"]), 0
        )
        self.assertIn("hidden_pct", overlap)
        self.assertGreater(min(interference["alone_ms"], interference["waiting_ms"]), 0)
        self.assertEqual(interference["products"], "builtin")
        self.assertRegex(self.table, r"slowdown_pct  products  data\n.* builtin  ok\n")
        self.assertNotIn("products", overlap)
        self.assertGreater(min(first["first_us"], first["second_us"]), 0)

    def test_the_solver_on_two_and_three_ranks(self) -> None:
        options = f"-l ferry,ferry-poll -m cpu -s 3,2K -w {','.join(SOLVERS)},solver-graph"
        for size in (2, 3):
            with self.subTest(size):
                rows = self.bench(plain_ranks, size, options)
                self.has_rows(rows, workload=SOLVERS, bytes=[3, 2048], library=VARIANTS[:2])
                self.assertIn("# solver-graph: skipped", self.table)
                for row in rows:
                    self.assertNotIn("pair", row)
                    self.assertGreaterEqual(row["median_us"], row["host_us"])
                    self.assertGreater(row["host_us"], 0)

    def test_ratios_against_both_wait_modes(self) -> None:
        rows = self.bench(plain_ranks, 2, f"-l ucx,{','.join(VARIANTS)} -m cpu -w solver")
        self.assertEqual([row["library"] for row in rows], [*VARIANTS, "ucx"])
        self.assertIn("ferry_speedup  poll_speedup", self.table)
        for name, base in (("ferry_speedup", rows[0]), ("poll_speedup", rows[1])):
            self.assertNotIn(name, base)
            for row in (row for row in rows if row is not base):
                self.assertAlmostEqual(row[name] * base["median_us"] / row["median_us"], 1, 5)

    def test_where_the_variants_run_unasked(self) -> None:
        rows = self.bench(plain_ranks, 2, "-m cpu,host -s 16 -w chain,first")
        self.assertEqual(
            [(row["workload"], row["memory"]) for row in rows if row["library"] == "ferry-poll"],
            [("chain", "cpu")],
        )
        self.assertIn("# ferry-poll: skipped on host memory: ", self.table)
        self.assertNotIn("ferry-post", self.table)

        rows = self.bench(plain_ranks, 2, "-m host -s 16 -w chain")
        self.has_rows(rows, library=["ferry", "ucx"])
        self.assertNotIn("poll_speedup", rows[1])
        self.assertEqual(self.document["libraries"][1]["name"], "ferry-poll")
        self.assertIn("host memory", self.document["libraries"][1]["skipped"])


class Scale(BenchCase):
    def test_all_pairs(self) -> None:
        rows = self.bench(plain_ranks, 3, "-l ferry -m host -w pingpong -s 16 --all-pairs")
        self.assertEqual([row["pair"] for row in rows], [[0, 1], [0, 2], [1, 2]])
        slowest = max(rows, key=lambda row: float(row["median_us"]))["pair"]
        self.assertIn(f"slowest pair: {slowest[0]},{slowest[1]},", self.table)

    def test_a_chosen_pair(self) -> None:
        rows = self.bench(plain_ranks, 3, "-l ferry,ucx -m cpu -w chain -s 16 --pair 2,1")
        self.assertEqual([row["pair"] for row in rows], [[2, 1], [2, 1]])

    def test_workloads_of_the_device_layer(self) -> None:
        options = "-l ferry -m cpu -w allocation,pinned,pageable,startup -s 1M"
        allocation, pinned, pageable, startup = self.bench(plain_ranks, 2, options)
        self.assertGreater(min(allocation["pooled_us"], allocation["speedup"]), 0)
        self.assertGreater(min(pinned["up_speedup"], pageable["down_speedup"]), 0)
        self.assertGreater(min(startup["serial_ms"], startup["overlapped_ms"]), 0)

    def test_workloads_of_the_whole_job(self) -> None:
        options = "-l ferry -m cpu -w ring,idle,pending,flood,footprint --count 2000"
        ring, idle, pending, flood, footprint = self.bench(plain_ranks, 4, options)
        self.assertNotIn("pair", ring)
        self.assertGreaterEqual(idle["core_pct"], 0)
        self.assertEqual(pending["count"], 2000)
        self.assertGreater(min(pending["posted_growth"], pending["held_growth"]), 0)
        self.assertEqual(flood["count"], 6000)
        self.assertGreater(flood["held_mib"], 1)
        self.assertGreaterEqual(flood["peak_mib"], flood["held_mib"])
        self.assertGreater(min(footprint["create_ms"], footprint["peer_us"]), 0)


class WindowCase(BenchCase):
    def check(self, memory: str) -> None:
        hops = ["put", "fused", "resident", "solver-fused"]
        options = f"-l ferry -m {memory} -s 3,4099 --count 50 -w {','.join(hops)},get"
        rows = self.bench(plain_ranks, 2, options)
        self.has_rows(rows, workload=[*hops, "get"], bytes=[3, 4099])
        figures = {"put": "over_chain", "get": "of_contiguous_pct"}
        for row in rows:
            self.assertGreater(row[figures.get(row["workload"], "median_us")], 0)
        self.bench(plain_ranks, 3, f"-l ferry -m {memory} -w solver-fused")
        rows = self.bench(plain_ranks, 2, f"-l ferry -m {memory} -s 1M -w copiers --cases */16")
        self.has_rows(rows, case=["pull/16", "push/16"])
        self.assertGreater(min(row["gb_per_s"] for row in rows), 0)


class Windows(WindowCase):
    def test_every_workload(self) -> None:
        self.check("cpu")


class WindowsOnGpu(WindowCase):
    def test_every_workload(self) -> None:
        skip_without_gpu()
        self.check("gpu")


class Membership(BenchCase):
    def test_joins(self) -> None:
        (join,) = self.bench(plain_ranks, 2, "-l ferry -m host -w join --count 10")
        self.assertGreaterEqual(join["worst_ms"], join["median_ms"])
        self.assertGreater(min(join["median_ms"], join["trip_worst_ms"]), 0)


class Recovery(BenchCase):
    def test_kills(self) -> None:
        options = "-l ferry -m host -w recovery,churn --count 50"
        recovery, churn = self.bench(plain_ranks, 2, options)
        self.assertGreater(recovery["median_ms"], 0)
        self.assertEqual((churn["more_threads"], churn["more_descriptors"]), (0, 0))
        self.assertLess(churn["more_mappings"], 10)


class EveryOutstanding(BenchCase):
    def test_every_case(self) -> None:
        rows = self.bench(plain_ranks, 2, "-l ferry -m host -w outstanding --count 40")
        names = [row["case"] for row in rows]
        self.assertEqual(len(set(names)), len(names))
        for name in ("receives/cancel", "messages/claim", "enqueued/flush", "pool/free_async"):
            self.assertIn(name, names)
            self.assertIn(f"\n{name} ", self.table)
        for row in rows:
            self.assertEqual(row["count"], 40)
            self.assertGreater(min(row["tenth_us"], row["all_us"], row["growth"]), 0, row)
        self.assertNotIn("error", self.complaints)


class Outstanding(BenchCase):
    def test_chosen_cases(self) -> None:
        options = "-l ferry -m host -w outstanding --count 200 --cases"
        rows = self.bench(plain_ranks, 3, f"{options} claims/d*")
        self.has_rows(rows, case=["claims/discard", "claims/destroy"], count=[200])
        for name in ("one-wait/enqueue_flush", "pool/free_async"):
            (row,) = self.bench(plain_ranks, 2, f"{options} {name}")
            self.assertEqual(row["case"], name)
            self.assertGreater(min(row["tenth_us"], row["all_us"], row["growth"]), 0)
        refused = plain_ranks(2, BENCH, *options.split(), "none")
        self.fails(refused, 1, "'none' matches no case of outstanding")


class Scattered(BenchCase):
    def test_on_each_route(self) -> None:
        options = f"-l ferry -m host,cpu -w {','.join(SCATTERED)} -s 99,1K --count 200"
        for extra, route in (("", "ipc"), ("--tcp", "staged")):
            rows = self.bench(plain_ranks, 2, f"{options} {extra}")
            self.has_rows(rows, workload=SCATTERED, memory=["host", "cpu"], bytes=[99, 1024])
            self.assertIn(("ferry", "cpu", route), self.routes(rows))
            column, segments, blocks = rows[6::2]
            self.assertGreater(column["median_us"], 0)
            self.assertEqual((segments["count"], blocks["count"]), (200, 200))
            self.assertGreater(min(segments["of_contiguous_pct"], blocks["growth"]), 0)

    def test_the_plot_has_the_variants_and_passes_over_segments(self) -> None:
        if not importlib.util.find_spec("matplotlib"):
            self.skipTest("matplotlib is not installed")
        options = f"-l {','.join(VARIANTS)} -m cpu -w chain,segments -s 1K --count 20"
        self.bench(plain_ranks, 2, options)
        plot, picture = SOURCE / "scripts" / "plot", self.folder / "plot.svg"
        self.succeeds(run(sys.executable, plot, self.folder / "out.json", "-o", picture))
        for name in VARIANTS:
            self.assertEqual(picture.read_text().count(f"<!-- {name} -->"), 2)


@needs_mpi
class Peers(BenchCase):
    def test_a_column_beside_the_vector_datatype(self) -> None:
        rows = self.bench(mpirun, 2, "-m cpu -w column -s 99,8K")
        self.has_rows(rows, library=["ferry", "ferry-poll", "mpi"], bytes=[99, 8192])

    def test_collectives_among_three_ranks(self) -> None:
        options = f"-m cpu -w {','.join(COLLECTIVES)} -s 4099 --stage-peers"
        rows = self.bench(mpirun, 3, options)
        libraries = ["ferry", "ferry-poll", "mpi"]
        self.has_rows(rows, workload=COLLECTIVES, library=libraries, bytes=[4099])

    def test_the_solver_beside_the_peers(self) -> None:
        for size, extra in ((2, ""), (3, "--stage-peers")):
            with self.subTest(size):
                rows = self.bench(mpirun, size, f"-m cpu -l mpi,ucx -w solver,solver-sum {extra}")
                self.assertEqual(
                    [(row["workload"], row["library"], row["bytes"]) for row in rows],
                    [("solver", "mpi", 2048), ("solver", "ucx", 2048), ("solver-sum", "mpi", 2048)],
                )

    def test_each_peer_gets_its_ratio(self) -> None:
        rows = self.bench(mpirun, 2, "-m host -s 16,256K")
        self.has_rows(rows, workload=SWEEPS, bytes=[16, 262144], library=["ferry", "mpi", "ucx"])
        self.assertIn("# nccl: skipped", self.table)
        for ferry, *peers in zip(rows[0::3], rows[1::3], rows[2::3], strict=True):
            for peer in peers:
                ratio = peer["median_us"] / ferry["median_us"]
                self.assertAlmostEqual(peer["ferry_speedup"] / ratio, 1, 5)

    def test_tcp_with_staged_peers(self) -> None:
        options = "-m cpu -s 100K -w pingpong,two-way,chain,exchange,overlap --tcp --stage-peers"
        rows = self.bench(mpirun, 2, options)
        self.assertTrue(self.document["job"]["tcp"])
        self.assertEqual(
            self.routes(rows),
            {
                ("ferry", "cpu", "staged"),
                ("ferry-poll", "cpu", "staged"),
                ("mpi", "cpu", "pinned"),
                ("ucx", "cpu", "pinned"),
            },
        )

    def test_under_mpirun_without_mpi(self) -> None:
        rows = self.bench(mpirun, 2, "-m host -s 16 -w pingpong --bootstrap ferry")
        self.has_rows(rows, library=["ferry", "ucx"])


@without_sanitizers
class Sabotage(BenchCase):
    def test_lost_and_corrupt_data_fail_the_run(self) -> None:
        workloads = [*SWEEPS, "rate", "exchange", "ring", "overlap", "first", "solver"]
        options = f"-t 0.01 -l ferry -m host -s 999,1000 -w {','.join(workloads)}"
        for sabotage in ("lose", "corrupt"):
            with self.subTest(sabotage):
                env = {"LD_PRELOAD": os.environ["TOOLS_SABOTEUR"], "SABOTAGE": sabotage}
                output = self.folder / "out.json"
                result = plain_ranks(2, BENCH, "-o", output, *options.split(), env=env)
                self.fails(result, 1, "wrong data arrived in 10 of 20 rows")
                self.assertEqual(result.stdout.count("WRONG"), 10)
                for row in self.read_json("out.json")["rows"]:
                    self.assertEqual(row["data_ok"], row["bytes"] == 999, row)

    def spoilt(self, sabotage: str, options: str, **settings: str) -> list[tuple[str, str]]:
        """The workload and library of each wrong row, of which there must be one."""
        env = {"LD_PRELOAD": os.environ["TOOLS_SABOTEUR"], "SABOTAGE": sabotage, **settings}
        common = ["-m", "cpu", "-s", "1000", "-o", str(self.folder / "out.json")]
        result = plain_ranks(2, BENCH, *common, *options.split(), env=env)
        self.fails(result, 1, "wrong data arrived")
        rows = self.read_json("out.json")["rows"]
        return [(row["workload"], row["library"]) for row in rows if not row["data_ok"]]

    def test_one_stale_row_or_sum_fails_the_solver(self) -> None:
        options = "-t 0.5 -l ferry -w solver,solver-sum"
        self.assertEqual(self.spoilt("stale-row", options), [("solver", "ferry")])
        self.assertEqual(self.spoilt("stale-sum", options), [("solver-sum", "ferry")])

    def test_each_variant_makes_its_own_calls(self) -> None:
        options = f"-t 0.01 -l {','.join(VARIANTS)} -w solver"
        both = [("solver", "ferry"), ("solver", "ferry-poll")]
        self.assertEqual(self.spoilt("batches", options), both)
        self.assertEqual(self.spoilt("polling", options), both[1:])
        self.assertEqual(self.spoilt("polling", options, FERRY_WAIT="park"), both[1:])


class Gpu(BenchCase):
    def test_collectives(self) -> None:
        skip_without_gpu()
        rows = self.bench(plain_ranks, 3, f"-l ferry -m gpu -w {','.join(COLLECTIVES)} -s 19,5M")
        self.has_rows(rows, workload=COLLECTIVES, bytes=[19, 5 << 20])

    def test_every_allocator(self) -> None:
        skip_without_gpu()
        memories = ["gpu", "gpu-async", "gpu-pool", "gpu-vmm"]
        options = f"-l ferry -m {','.join(memories)} -s 3,1M -w pingpong,chain"
        rows = self.bench(plain_ranks, 2, options)
        self.has_rows(rows, workload=["pingpong", "chain"], memory=memories, bytes=[3, 1 << 20])
        self.assertIn(("ferry", "gpu", "ipc"), self.routes(rows))
        self.assertEqual("ranks share a GPU" in self.table, self.document["job"]["shared_gpu"])

    def test_the_solver_graphs_and_interference(self) -> None:
        skip_without_gpu()
        workloads = [*SOLVERS, "solver-graph", "graph", "interference"]
        options = f"-l ferry,ferry-poll -m gpu -s 2K -w {','.join(workloads)}"
        rows = self.bench(plain_ranks, 2, options)
        job = self.document["job"]
        parks = job["shared_gpu"] and job["mps"] is False
        self.has_rows(rows, workload=workloads, library=VARIANTS[: 1 if parks else 2])
        self.assertEqual("# ferry-poll: skipped: ranks share a GPU" in self.table, parks)
        for row in rows:
            if row["workload"] == "solver-graph":
                self.assertEqual(row["rounds"], 100)
            if row["workload"] == "interference":
                self.assertIn(row["products"], ("cublas", "builtin"))


class ScatteredOnGpu(BenchCase):
    def test_each_workload(self) -> None:
        skip_without_gpu()
        options = f"-l ferry -m gpu -w {','.join(SCATTERED)} -s 99,4K --count 500"
        self.has_rows(self.bench(plain_ranks, 2, options), workload=SCATTERED, bytes=[99, 4096])
