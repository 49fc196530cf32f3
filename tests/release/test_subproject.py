"""Another project builds Ferry as a part of itself."""

import os
import shutil
import unittest

from support import SOURCE, Case, plain_ranks, run

CMAKE = os.environ["TOOLS_CMAKE"]


@unittest.skipUnless(shutil.which("git"), "git is not installed")
class FetchContent(Case):
    def publish(self) -> str:
        """A repository of the files as they are now, committed or not."""
        origin = self.folder / "origin"
        for name in ("cmake", "examples", "include", "src", "tests", "tools"):
            shutil.copytree(SOURCE / name, origin / name)
        for name in ("CMakeLists.txt", "LICENSE"):
            shutil.copy(SOURCE / name, origin)
        git = ["git", "-C", str(origin), "-c", "user.name=test", "-c", "user.email=test@invalid"]
        for command in ("init", "add .", "commit -m release", "tag release"):
            self.succeeds(run(*git, *command.split(), env={"GIT_CONFIG_GLOBAL": os.devnull}))
        return origin.as_uri()

    def test_it_adds_the_libraries_and_nothing_else(self) -> None:
        parent = shutil.copytree(SOURCE / "tests" / "release" / "parent", self.folder / "parent")
        build = self.folder / "build"
        options = [f"-DURL={self.publish()}", "-DFERRY_CUDA=OFF"]
        env = {"CMAKE_GENERATOR": "Ninja"} if shutil.which("ninja") else {}
        self.succeeds(run(CMAKE, "-S", parent, "-B", build, *options, env=env))
        self.succeeds(run(CMAKE, "--build", build, "--parallel", str(os.cpu_count())))
        self.assertIn('got "hello"', self.succeeds(plain_ranks(2, build / "hello")))
        self.assertEqual(self.succeeds(run(build / "self_send")), "42\n")

        inner = build / "_deps" / "ferry-build"
        self.assertEqual({p.name for p in inner.iterdir() if p.is_dir()}, {"CMakeFiles", "src"})
        for name in ("compile_commands.json", "CPackConfig.cmake"):
            self.assertFalse((build / name).exists(), name)
        self.succeeds(run(CMAKE, "--install", build, "--prefix", self.folder / "prefix"))
        self.assertFalse((self.folder / "prefix").exists())
