"""The table "Where new code goes" is true: each addition is made to a copy of the library, and then used."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest

import pcastream
from helpers import ROOT, assert_fits, correlated, refused

pytestmark = pytest.mark.usefixtures("here")
X = correlated(60, 3)


def extended(new_files, edits):
    """A function that runs Python on a copy with these files, and with these (file, old, new) edits."""
    assert len(new_files) <= 1 and len({file for file, _, _ in edits}) <= 2
    package = Path(shutil.copytree(ROOT / "pcastream", "copy/pcastream"))
    for file, text in new_files.items():
        (package / file).write_text(dedent(text))
    for file, old, new in edits:
        text = (package / file).read_text()
        assert text.count(old) == 1
        (package / file).write_text(text.replace(old, new))
    np.save("x.npy", X)

    def python(code):
        command = [sys.executable, "-c", f"import pcastream, numpy as np\n{dedent(code)}"]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": "copy"}, check=True)

    return python


def test_a_format():
    reader = """
        import numpy as np
        from pcastream.sources.shards.dense import DenseShard
        from pcastream.sources.shards.tensor import SlicedTensor

        def open_triples(location, options):
            return DenseShard(SlicedTensor(np.frombuffer(location.read()).reshape(-1, 3), location.name), options)
    """
    entry = 'FORMATS = (Format("triples", (".triples",), opens="triples:open_triples"),'
    python = extended({"sources/formats/triples.py": reader}, [("sources/registry.py", "FORMATS = (", entry)])
    Path("parts").mkdir(), X[:20].tofile("parts/0.triples"), X[20:].tofile("parts/1.triples")
    python("pcastream.fit('parts').save('m.npz')")
    assert_fits(pcastream.load("m.npz"), X)


def test_a_row_step_with_its_model_setting():
    step = """
        from dataclasses import replace

        class Square:
            needs_whole_rows = False

            def __call__(self, batch):
                return replace(batch, values=batch.values**2)
    """
    use = "    if settings.square:\n        from pcastream.rows.square import Square\n        steps.append(Square())\n"
    edits = [
        ("options.py", "    missing: str =", '    square: bool = option(FLAG, "Square.", False)\n    missing: str ='),
        ("rows/pipeline.py", "    if weighs:\n", f"{use}    if weighs:\n"),
    ]
    released = str(ROOT / "tests/released/v1/table.npz")
    extended({"rows/square.py": step}, edits)(f"""
        import dask.array as da
        x, workspace = np.load("x.npy"), pcastream.Workspace()
        assert pcastream.load({released!r}).id == {pcastream.load(released).id!r}
        workspace.fit("x.npy").model.save("plain.npz")
        workspace.fit("x.npy", square=True).model.save("squared.npz")
        model, expected = pcastream.load("squared.npz"), pcastream.fit(x**2)
        for rows in (x, "x.npy", da.from_array(x, 20)):
            np.testing.assert_allclose(model.project(rows), expected.project(x**2))
        np.testing.assert_allclose(model.update(x).mean, expected.mean)
        leading = pcastream.fit("x.npy", square=True, method="iterative", k=2)
        np.testing.assert_allclose(leading.eigenvalues, expected.eigenvalues[:2])
    """)
    assert pcastream.load("plain.npz") == pcastream.fit("x.npy")
    with refused("'square', which this release does not know"):
        pcastream.load("squared.npz")


def test_a_method():
    method = """
        from collections import Counter
        import numpy as np
        from pcastream.engine.plan import Plan
        from pcastream.methods.base import Checkpoint, Method, PartialFit
        from pcastream.model.solving import solve
        from pcastream.rows.land import NO_LAND
        from pcastream.sources.columns.reading import read_whole
        from pcastream.stats.sample import Sample
        from pcastream.stats.spectrum import covariance_sums

        class WholeMethod(Method):
            name = "whole"
            suits = staticmethod(lambda p: False)

            def plan(self):
                return Plan(1)

            def run(self, progress, resume=None, on_checkpoint=None):
                source, variables = self.inputs.source, self.inputs.variables
                n = len(x := read_whole(source, variables.positions))
                fit = PartialFit(covariance_sums(np.cov(x.T), x.mean(0), n), Sample(np.arange(n), x), n, Counter())
                return Checkpoint(variables, fit, [source.prefix(0, n, whole=True)], NO_LAND), n

            @staticmethod
            def solve(found, settings, choice, decompose):
                return solve(found.variables, found.fit.sums, settings, choice, decompose)
    """
    edits = [
        ("options.py", 'choice("auto", ', 'choice("auto", "whole", '),
        ("methods/choosing.py", "# `auto` takes", "from pcastream.methods.whole import WholeMethod\n# `auto` takes"),
        ("methods/choosing.py", "IterativeMethod)", "IterativeMethod, WholeMethod)"),
    ]
    extended({"methods/whole.py": method}, edits)("""
        fits = [pcastream.Workspace().fit("x.npy", method=method) for method in ("whole", "whole", "auto")]
        assert [fit.cached for fit in fits] == [False, True, False]
        fits[1].model.save("m.npz")
    """)
    assert_fits(pcastream.load("m.npz").update(X), np.vstack([X, X]))
