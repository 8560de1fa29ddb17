"""The pytest plugin. It is loaded by every pytest run, so it imports next to nothing."""

import pytest

#: The configuration of each pytest run in this process, the innermost last.
active: list[pytest.Config] = []


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("gnncheck")
    group.addoption(
        "--gnncheck-device", metavar="DEVICE", help="run gnncheck on cpu, cuda or cuda:N"
    )
    group.addoption("--gnncheck-seed", metavar="N", type=int, help="seed gnncheck's searches")
    profiles = ("quick", "default", "thorough")
    group.addoption("--gnncheck-profile", choices=profiles, help="how hard to search each claim")


def pytest_configure(config: pytest.Config) -> None:
    active.append(config)
    config.add_cleanup(active.pop)  # type: ignore[arg-type]
    if (device := config.getoption("gnncheck_device")) is not None:
        from gnncheck.properties.engine.devices import resolve_device
        from gnncheck.reference.errors import InputError

        try:
            resolve_device(device)
        except InputError as error:
            raise pytest.UsageError(f"--gnncheck-device: {error}") from None
