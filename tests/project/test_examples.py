"""Each example, shortened, as its own program."""

import pathlib
import re
import subprocess
import sys

import pytest
from PIL import Image

EXAMPLES = pathlib.Path(__file__).parents[2] / "examples"


def run(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def numbers(pattern, output):
    return list(map(float, re.findall(pattern, output)))


def test_train_cnn():
    output = run("train_cnn.py", "--epochs", "2")
    assert numbers(r"accuracy: (.+)%", output)[0] > 85
    ours, flax = numbers(r"([\d.]+) MB", output)
    assert ours < flax


@pytest.mark.slow
def test_read_regions():
    align, maximum = numbers(r"([\d.]+)%", run("read_regions.py"))
    assert align > max(maximum, 95)


@pytest.mark.slow
def test_denoise_photo(tmp_path):
    output = run("denoise_photo.py", "--out", tmp_path / "photo.png")
    spoiled, blurred, repaired = numbers(r"([\d.]+) dB", output)
    assert spoiled + 5 < blurred < repaired - 5
    assert Image.open(tmp_path / "photo.png").size == (896, 224)


@pytest.mark.slow
def test_segnet():
    threshold, segnet = numbers(r"([\d.]+)%", run("segnet.py", "--epochs", "1"))
    assert segnet > threshold + 15


@pytest.mark.slow
def test_per_example_gradients():
    assert numbers(r"batch gradient by (.+)", run("per_example_gradients.py"))[0] < 1e-4


@pytest.mark.slow
def test_data_parallel():
    output = run("data_parallel.py", "--epochs", "1")
    assert numbers(r"accuracy: (.+)%", output)[0] > 70
    assert "devices: 4, all-gathers in a step: 0" in output


@pytest.mark.slow
def test_periodic_field():
    output = run("periodic_field.py")
    assert "processes: 2, all-gathers: 0" in output
    assert numbers(r"an error of (.+)", output)[0] < 1e-5


@pytest.mark.slow
def test_resnet_saliency(tmp_path):
    output = run("resnet_saliency.py", "--out", tmp_path / "map.png")
    assert output.startswith("ImageNet class 442:")  # a bell cote, the nearest class to a pagoda
    assert Image.open(tmp_path / "map.png").size == (448, 224)
