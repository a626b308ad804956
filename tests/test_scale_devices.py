"""Several devices, several processes and streaming give what one device gives in memory."""

import itertools
import pickle
import socket

import numpy as np
import pytest
import scale_cases
from scale_cases import CASES, assert_as_in_memory, figures, in_memory, own_likelihood, probit

import dcjax as dc
from dcjax.engine.devices import Devices

pytestmark = pytest.mark.slow

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)


def finished(*processes):
    try:
        return [process.communicate(timeout=300)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.fixture(scope="module")
def devices(tmp_path_factory):
    folder = tmp_path_factory.mktemp("devices")
    (errors,) = finished(scale_cases.launch("devices", folder))
    assert (folder / "found").exists(), errors
    return pickle.loads((folder / "found").read_bytes())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """What two processes left."""
    folder = tmp_path_factory.mktemp("hosts")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    errors = finished(*(scale_cases.launch("host", folder, process, port) for process in (0, 1)))
    assert all((folder / f"found{process}").exists() for process in (0, 1)), "\n".join(errors)
    return folder


@pytest.fixture(scope="module")
def hosts(folder):
    return [pickle.loads((folder / f"found{process}").read_bytes()) for process in (0, 1)]


@each_case
def test_four_devices(devices, case):
    assert_as_in_memory(case, devices[case.__name__])


def test_fixed_effects_on_four_devices(devices):
    expected = scale_cases.fixed_effects(scale_cases.people()).se
    np.testing.assert_allclose(devices["effects"], expected, rtol=1e-9)


def test_each_device_holds_a_part_of_every_block_unless_one_is_chosen(devices):
    spread, chosen = devices["holders"]
    assert spread == {(device, 1_024) for device in range(4)}
    assert {device for device, _ in devices["lanes"]} == set(range(4))
    assert {device for device, _ in chosen} == {2}
    np.testing.assert_allclose(devices["third"], in_memory(own_likelihood)["params"], rtol=1e-9)


@each_case
def test_the_layout_of_an_accelerator_with_little_memory(case, monkeypatch):
    in_memory(case)
    monkeypatch.setattr(Devices, "accelerated", True)
    monkeypatch.setattr(Devices, "plain", property(lambda self: False))
    # So that there are several blocks, which do not all fit on the device.
    used = itertools.count(0, 2**21)
    monkeypatch.setattr(Devices, "memory", lambda self: (next(used), 2**25))
    assert_as_in_memory(case, figures(case, CASES[case]()))


@pytest.mark.parametrize(("device", "message"), [("tpu", "no 'tpu' device"), (3, "`device` is")])
def test_a_device_that_is_not_there_is_refused(device, message):
    with pytest.raises(dc.SpecificationError, match=message):
        probit(scale_cases.people(), device=device)


@each_case
def test_streaming(case, tmp_path, monkeypatch):
    monkeypatch.setattr("dcjax.estimation.survey.PILOT_ROWS", 300)
    CASES[case]().to_parquet(tmp_path / "rows.parquet")
    assert_as_in_memory(case, figures(case, dc.stream(tmp_path / "rows.parquet", rows=1_000)))


@each_case
def test_two_processes_each_get_the_whole_result(hosts, case):
    for found in hosts:
        assert_as_in_memory(case, found[case.__name__])


@pytest.mark.parametrize("share", ["streamed", "empty"])
def test_a_process_may_stream_its_share_or_have_none(hosts, share):
    for found in hosts:
        assert_as_in_memory(probit, found[share])


def test_processes_resume_from_the_checkpoint_of_the_first(hosts, folder):
    assert [path.name for path in folder.glob("search*")] == ["search0"]
    for found in hosts:
        assert_as_in_memory(own_likelihood, found["resumed"])


def test_a_process_can_fit_print_and_save_alone(hosts, folder):
    assert [found["alone"] for found in hosts] == [4_200, 4_199]
    assert "4,200 used" in hosts[1]["summary"]
    saved = dc.load(folder / "fit.dcjax", data=scale_cases.people())
    np.testing.assert_allclose(saved.se, in_memory(probit)["se"], rtol=1e-9)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("split", "1 group of `id` (such as 200) are split over several processes"),
        ("same", "passed the same rows"),
        ("bad", "`x` is infinite on row 7 in process 1"),
        ("call", "must make the same call"),
        ("rows", "spread over several processes"),
    ],
)
def test_a_fault_in_one_process_is_raised_in_both(hosts, fault, message):
    for found in hosts:
        assert message in found[fault]


def test_a_process_that_dies_makes_the_other_fail(folder):
    assert "Another process has died" in (folder / "death").read_text()
