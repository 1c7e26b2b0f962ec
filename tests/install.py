"""Installs congeal into an empty environment with no C compiler on the path, and uses it there.

    python tests/install.py wheel sdist git

The first two are built from the working tree, and `git` installs the last commit.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MOST_MEGABYTES = 300
USE = """
import importlib.resources
import congeal as cg

@cg.jit.to_static
def halve(x):
    while x.sum() > 1:
        x = x / 2
    return x

assert halve(cg.to_tensor([4.0, 4.0])).tolist() == [0.5, 0.5]
cg.jit.save(halve, "halve", [cg.static.InputSpec([None])])
assert cg.jit.load("halve")(cg.to_tensor([3.0])).tolist() == [0.75]
assert importlib.resources.files(cg).joinpath("py.typed").is_file()
"""


def source_of(kind, folder):
    if kind == "git":
        return f"git+{ROOT.as_uri()}"
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build")
    shutil.copytree(ROOT, folder / "tree", ignore=unwanted)
    command = [sys.executable, "-m", "build", f"--{kind}", "--outdir", "dist", "tree"]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    shutil.rmtree(folder / "tree")
    return next((folder / "dist").iterdir())


def megabytes(folder):
    return sum(path.lstat().st_size for path in folder.rglob("*")) / 1e6


def check(kind, folder):
    source, programs = source_of(kind, folder), folder / "environment" / "bin"
    venv.create(programs.parent, with_pip=True, symlinks=True)
    if kind == "git":
        (programs / "git").symlink_to(shutil.which("git"))
    environment = os.environ | {"PATH": str(programs), "PYTHONPATH": "", "CONGEAL_CACHE_DIR": ""}

    def run(*command):
        return subprocess.check_output(command, cwd=folder, env=environment, text=True)

    empty = megabytes(programs.parent)
    run("python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", source)
    size = megabytes(programs.parent) - empty
    (folder / "use.py").write_text(USE)
    run("python", "use.py")
    assert "forward" in run("congeal", "inspect", "halve.congeal")
    assert size < MOST_MEGABYTES, f"the install takes {size:.0f} MB"
    print(f"{kind}: compiled, saved, loaded and inspected; the install takes {size:.0f} MB")


if __name__ == "__main__":
    for kind in sys.argv[1:] or ["wheel", "sdist", "git"]:
        with tempfile.TemporaryDirectory() as folder:
            check(kind, Path(folder))
