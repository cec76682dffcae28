import pytest

from ctrlpy import Manager, Plugin
from ctrlpy.cli.offline import offline_config
from ctrlpy.testing import eventually


class Flaky(Plugin):
    name = "flaky"
    calls = 0

    def setup(self, manager):
        manager.add_runnable(self.run, name="tide", max_backoff=0.01)

    async def run(self):
        self.calls += 1
        if self.calls < 4:
            raise OSError("the tide is out")


async def test_with_a_backoff_a_runnable_is_called_until_it_returns(operate, caplog):
    operator = await operate(flaky := Flaky())
    await eventually(lambda: flaky.calls >= 4)
    await operator.settle(quiet=0.1)
    assert flaky.calls == 4
    failures = [each.getMessage() for each in caplog.records]
    assert sum("a runnable failed" in each and "the tide is out" in each for each in failures) == 3


@pytest.mark.parametrize("longest", [0, -1, float("nan")])
def test_a_backoff_must_be_above_zero(longest):
    with pytest.raises(ValueError, match="max_backoff must be above zero"):
        Manager(config=offline_config()).add_runnable(Flaky().run, max_backoff=longest)
