import re

import pytest
from conftest import CHECKOUT

PAGES = ["README.md", "bindings/python/README.md", "docs/python.md"]
EXAMPLES = [
    pytest.param(code, id=f"{page} {number}")
    for page in PAGES
    for number, code in enumerate(
        re.findall(r"(?ms)^```python\n(.*?)^```", (CHECKOUT / page).read_text())
    )
]


def test_every_page_has_an_example():
    assert {example.id.split()[0] for example in EXAMPLES} == set(PAGES)


@pytest.mark.parametrize("code", EXAMPLES)
def test_an_example_runs_as_typed(site, code):
    bus = site.connect()
    for uri in ("/ess/1/soc", "/site/mode"):
        site.start("fims_echo", "-u", uri, "-b", "87")
        bus.wait(uri)
    bus.send("pub", "/components/ess_1/active_power", 500)
    bus.flush()
    child = site.python(code)
    if ".reply(" in code:
        bus.wait("/ess/2/soc")
        assert bus.request("get", "/ess/2/soc", timeout=None).json() == {"value": 87}
        return
    assert child.stdout.readline() == "87\n"
    if "last=True" in code:
        assert child.stdout.readline() == "/components/ess_1/active_power 500\n"
        bus.send("get", "/components/ess_1/active_power")
        bus.send("pub", "/components/ess_1/active_power", "off")
        assert child.stdout.readline() == "/components/ess_1/active_power off\n"
