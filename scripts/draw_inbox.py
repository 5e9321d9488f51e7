"""Take the screenshots in docs/ from a running `signoff demo --web`."""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

from tests.support.browser import chromium, tab  # noqa: E402
from tests.support.stack import SIGNOFF, clean_environment  # noqa: E402


def main() -> None:
    command = [*SIGNOFF, "demo", "--web", "--json"]
    with subprocess.Popen(command, env=clean_environment(), stdout=subprocess.PIPE) as demo:
        try:
            assert demo.stdout is not None
            link = json.loads(demo.stdout.readline())["url"]
            size = {"viewport": {"width": 1080, "height": 1000}, "device_scale_factor": 1.25}
            with chromium() as browser, tab(browser, locale="en-GB", **size) as page:
                page.goto(link)
                page.get_by_role("button", name="Sign in").click()
                page.wait_for_url("**/inbox")
                page.screenshot(path=ROOT / "docs" / "inbox.png")
                page.get_by_role("listitem").filter(has_text="A-1042").get_by_role("link").click()
                page.wait_for_url("**/decisions/*")
                page.screenshot(path=ROOT / "docs" / "decision.png")
        finally:
            demo.terminate()


if __name__ == "__main__":
    main()
