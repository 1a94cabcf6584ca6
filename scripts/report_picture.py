"""Write docs/report.png: the top of the report that examples/find_fault.py makes. Needs `chromium` on the PATH."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).parent.parent
CHROMIUM = shutil.which("chromium")

_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_OFFLINE += ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-first-run"]


def browse(page: Path, *options: str) -> str:
    """Open a local page in headless Chromium, and return what that prints."""
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []  # else it will not start
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [CHROMIUM, "--headless", "--disable-gpu", f"--user-data-dir={profile}", *_OFFLINE, *as_root]
        done = subprocess.run([*command, *options, page.as_uri()], capture_output=True, check=True, timeout=300)
    return done.stdout.decode()


def main() -> None:
    if CHROMIUM is None:
        sys.exit("chromium is not on the PATH")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, ROOT / "examples/find_fault.py", folder], check=True)
        shot = Path(folder, "shot.png")
        browse(Path(folder, "report.html"), f"--screenshot={shot}", "--window-size=1140,760", "--hide-scrollbars")
        Image.open(shot).convert("RGB").quantize(64, Image.Quantize.FASTOCTREE).save(
            ROOT / "docs/report.png", optimize=True
        )


if __name__ == "__main__":
    main()
