"""The manual's examples run, and its links lead somewhere."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor

import pytest

from tests import manual


def run_page(page, folder):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["onnx", "nputwin.cli.app"])
    with ProcessPoolExecutor(1, context) as pool:
        pool.submit(manual.run_page, page, folder).result()


@pytest.mark.parametrize("page", [x for x in manual.PAGES if manual.examples(x)], ids=lambda page: page.name)
def test_a_pages_examples_run(page, tmp_path):
    run_page(page, tmp_path)


@pytest.mark.parametrize(
    "block",
    [
        "python\nassert x.shape == (1,)",
        "sh\nnputwin run model.onnx --no-such-flag",
        "console\n$ nputwin inspect model.onnx\nanother table",
        "sh\npip install .[no-such-extra]",
        "\nno language",
    ],
)
def test_a_wrong_example_fails(block, tmp_path):
    (tmp_path / "page.md").write_text(f"```{block}\n```\n", "utf-8")
    with pytest.raises(AssertionError):
        run_page(tmp_path / "page.md", tmp_path)


def prose(page):
    return manual.FENCE.sub("", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in manual.PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", re.sub("`.*?`", "", prose(page))):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken
