"""What AI Hub is asked for, and what is refused before the upload. test_clients.py has the service's own client."""

import dataclasses
import sys
import types
from unittest import mock

import pytest

import jax_qnn
from jax_qnn import _hub_target, _native
from support.on_npu import normal, weights

W, X = weights(0, 16, 16), normal(1, 4, 16)


@dataclasses.dataclass
class Device:
    name: str = ""
    os: str = ""
    attributes: tuple[str, ...] = ()


S24 = Device("S24", "14", ("chipset:sm8650", "hexagon:v75", "htp-supports-fp16:true"))
S23 = Device("S23", "13", ("chipset:sm8550", "hexagon:v73", "htp-supports-fp16:true"))
WITHOUT_FLOATS = Device("Budget", "15", ("hexagon:v75",))


class Uploaded(Exception):
    pass


def qairt(*versions):
    return [types.SimpleNamespace(name="QAIRT", api_version=version) for version in versions]


def dense(x):
    return x @ W


@pytest.fixture
def client(monkeypatch):
    monkeypatch.setitem(sys.modules, "qai_hub", types.SimpleNamespace(Device=Device))
    client = mock.Mock(["get_devices", "get_frameworks", "submit_inference_job"])
    client.get_devices.return_value = [S24]
    client.get_frameworks.return_value = qairt("99.0")
    client.submit_inference_job.side_effect = Uploaded
    return client


def profile(client, f=dense, **options):
    jax_qnn.hub.profile(f, X, device="a phone", soc="8 Gen 3", client=client, tune="off", **options)


def job_of(client, *args, **options):
    with pytest.raises(Uploaded):
        profile(client, *args, **options)
    return client.submit_inference_job.call_args.kwargs


@pytest.mark.parametrize(
    ("given", "offered", "format", "expected"),
    [
        ("", ["2.100", "2.9", "2.52", "2.50"], "context", "--qairt_version 2.52"),
        ("--compute_unit npu", ["2.52", "2.51"], "context", "--compute_unit npu --qairt_version 2.51"),
        ("--qairt_version=latest", ["2.50"], "context", "--qairt_version=latest"),
        ("", ["2.50", "2.9"], "dlc", "--qairt_version 2.50"),
        ("", [], "dlc", ""),
    ],
)
def test_the_version_is_the_oldest_that_loads_the_file(given, offered, format, expected):
    assert _hub_target.with_qairt_version(given, qairt(*offered), "v2.51.0.260929181845", format) == expected


def test_the_job_names_the_version_of_our_library(client):
    ours = ".".join(_native.probe("htp")[0].removeprefix("v").split(".")[:2])
    client.get_frameworks.return_value = qairt("1.0", "99.0", ours)
    job = job_of(client)
    assert (job["options"], job["device"]) == (f"--qairt_version {ours}", Device("a phone"))


def test_a_service_with_only_older_versions_gets_no_context_binary(client):
    client.get_frameworks.return_value = qairt("2.9", "2.10")
    with pytest.raises(RuntimeError, match=r'offers only 2\.9, 2\.10\. Use format="dlc"'):
        profile(client)
    assert job_of(client, format="dlc")["options"] == "--qairt_version 2.10"


@pytest.mark.parametrize(
    ("devices", "message"),
    [
        ([], "no device like .*a phone"),
        ([S23], "SM8650, a Hexagon v75, but S23 has a Hexagon v73.*sm8550"),
        ([WITHOUT_FLOATS], "Budget takes no floats.*quantize"),
    ],
)
def test_a_device_that_cannot_run_the_file_is_refused(client, devices, message):
    client.get_devices.return_value = devices
    with pytest.raises(ValueError, match=message):
        profile(client)


def test_a_device_without_floats_takes_a_quantized_function(client):
    client.get_devices.return_value = [WITHOUT_FLOATS]
    assert job_of(client, jax_qnn.quantize(dense, [X], "w8a8"))["model"].endswith(".bin")


def test_of_several_devices_the_job_gets_one_that_fits(client):
    client.get_devices.return_value = [S24, S23]
    assert job_of(client)["device"] == S24


def test_the_hint_names_the_client_itself(monkeypatch):
    monkeypatch.setitem(sys.modules, "qai_hub", None)
    with pytest.raises(ImportError, match=r"pip install qai-hub$"):
        profile(None)
