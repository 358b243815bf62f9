"""What `oneout init` writes: a commented study, a plug-in file and the cluster templates."""

from dataclasses import dataclass
from pathlib import Path

from oneout.errors import Refused
from oneout.study.reading import shipped_folder

# Not study.toml, which is the name of the copy in a run folder.
_STUDY = """\
# How fast do two kernel machines learn a noisy wave, and how far is leave-one-out from the true risk?
#
#     oneout plan mine.toml      the time and memory that it needs
#     oneout run mine.toml       computes what is missing, in runs/mine
#     oneout report runs/mine    figures and tables, as one web page
#
# Raise `draws` or lengthen a list and run it again: only the new work is done.

seed = 1
draws = 40                      # training sets for each cell; or a formula, such as "max(40, 4000/n)"
quantities = ["mine.py:miss"]   # recorded beside the standard ones; also "gcv" and "kfold:5"

[problem]
name = "mine.py:Wave"           # or a built-in one: see `oneout list`
noise = 0.3                     # an argument of Wave; a list, such as [0.1, 0.3], sweeps it

# For a table of your own, write instead:
# name = "dataset"
# path = "table.csv"
# target = "price"
# replace = false

[grid]
loss = ["squared", "huber"]
c_n = ["sqrt(n)", "n"]          # the weight of the loss: scikit-learn's C is c_n/n
n = [16, 32, 64, 128]
"""

_PLUGIN = '''\
"""A problem and a quantity for mine.toml. Workers load a copy, so import installed packages only.

Once a run has begun, its folder refuses a change to the file that holds its problem. Put further quantities
in another file, which may change at any time.
"""

import numpy as np


class Wave:
    """y = sin(2πx) + noise, with x uniform on [0, 1]. The study sets the arguments."""

    def __init__(self, noise=0.3):
        self.noise = noise

    def kernel(self, a, b):
        """The matrix K(a_i, b_j), for arrays of shape (points, dimension)."""
        return np.exp(-5 * np.abs(a - b.T))

    def sample(self, n, streams):
        """Take all randomness from `streams`, so that every draw can be made again."""
        x = streams.inputs.random(n)
        return x, np.sin(2 * np.pi * x) + self.noise * streams.noise.standard_normal(n)

    def reference(self, loss, x):
        """The best prediction at x. It is optional, and gives the excess risk."""
        return np.sin(2 * np.pi * x)


def miss(draw):
    """The squared error of leave-one-out as an estimate of this fit's risk.

    Try a quantity on one draw: miss(oneout.replay("runs/mine", 0, loss="squared", c_n="n", n=16))
    """
    return (draw.fit.loo_error - draw.risk) ** 2
'''


@dataclass(frozen=True)
class Starter:
    study: Path
    written: list[Path]
    kept: list[Path]  # they were there already, and are unchanged


def write_starter(folder: Path) -> Starter:
    """Write those of the files that are not there."""
    contents = {folder / "mine.toml": _STUDY.encode(), folder / "mine.py": _PLUGIN.encode()}
    for template in sorted(shipped_folder("cluster").iterdir()):
        contents[folder / "cluster" / template.name] = template.read_bytes()
    starter = Starter(folder / "mine.toml", [], [])
    for path, content in contents.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.exists() or path.is_symlink():
                starter.kept.append(path)
                continue
            path.touch(0o777 if path.suffix == ".sh" else 0o666, exist_ok=False)
            path.write_bytes(content)
        except OSError as error:
            raise Refused(
                f"Cannot write {error.filename or path}: {error.strerror}. Choose another folder."
            ) from None
        starter.written.append(path)
    return starter
