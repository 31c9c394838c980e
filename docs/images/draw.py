"""Draw the guide's pictures again, by running its code in this folder: `make pictures`."""

import os
import re
from pathlib import Path

import matplotlib
from PIL import Image

FOLDER = Path(__file__).resolve().parent

if __name__ == "__main__":
    os.chdir(FOLDER)
    matplotlib.use("agg")
    matplotlib.rcParams["savefig.dpi"] = 110
    guide = (FOLDER.parent / "guide.md").read_text("utf-8")
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", guide, re.M | re.S)), {})
    for path in FOLDER.glob("*.png"):  # a palette makes each about a third of the size
        Image.open(path).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(
            path, optimize=True
        )
