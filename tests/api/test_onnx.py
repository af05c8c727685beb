"""The pooling conformance cases that ship in the `onnx` package."""

import importlib
import math

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as node_cases

import jaxpool

OPERATORS = (
    "AveragePool",
    "GlobalAveragePool",
    "GlobalLpPool",
    "GlobalMaxPool",
    "LpPool",
    "MaxPool",
    "MaxUnpool",
    "RoiAlign",
)
# Unlike the others, this case counts the overhang of `ceil_mode` in the divisor.
FULL_WINDOW_DIVISOR = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def load_cases():
    # `collect_testcases` would first generate the cases of every other operator too.
    for operator in OPERATORS:
        importlib.import_module(f"{node_cases.__name__}.{operator.lower()}")
    # On RoiAlign's `mode="max"`, ONNX's runtime and its prose disagree.
    return [case for case in node_cases._NodeTestCases if case.name != "test_roialign_mode_max"]


CASES = load_cases()


def sliding_arguments(attributes, count):
    pads = attributes.get("pads", [0] * 2 * count)
    named = {b"VALID": "VALID", b"SAME_UPPER": "SAME", b"SAME_LOWER": "SAME_LOWER"}
    return {
        "window_shape": attributes["kernel_shape"],
        "strides": attributes.get("strides"),
        "padding": named.get(attributes.get("auto_pad"), np.reshape(pads, (2, count)).T),
        "dilation": attributes.get("dilations", 1),
        "ceil_mode": attributes.get("ceil_mode", 0),
    }


def plane_starts(shape):
    """ONNX indexes the whole tensor, and jaxpool one plane."""
    planes = np.arange(math.prod(shape[:2])) * math.prod(shape[2:])
    return planes.reshape(*shape[:2], *[1] * len(shape[2:]))


def max_unpool(attributes, where, x, indices, shape=None):
    if shape is None:
        sizes = (np.array(x.shape[2:]) - 1) * attributes["strides"] + attributes["kernel_shape"]
        shape = (*x.shape[:2], *sizes)
    return jaxpool.max_unpool(x, indices - plane_starts(shape), shape[2:], **where)


def max_pool(attributes, arguments, x):
    y, indices = jaxpool.max_pool(x, return_indices=True, **arguments)
    if attributes.get("storage_order"):
        indices = np.ravel_multi_index(
            np.unravel_index(indices, x.shape[2:]), x.shape[2:], order="F"
        )
    return [y, indices + plane_starts(x.shape)]


def roi_align(attributes, where, x, boxes, images):
    y = jaxpool.roi_align(
        x[images],
        boxes[:, None],
        (attributes["output_height"], attributes["output_width"]),
        spatial_scale=attributes["spatial_scale"],
        sampling_ratio=attributes["sampling_ratio"],
        aligned=attributes["coordinate_transformation_mode"] == b"half_pixel",
        **where,
    )
    return y[:, 0]


def run(name, node, x, *others, backend):
    attributes = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
    where = {"axes": range(2, x.ndim), "backend": backend}
    p = attributes.get("p", 2)
    match node.op_type:
        case "GlobalAveragePool":
            return [jaxpool.global_avg_pool(x, keepdims=True, **where)]
        case "GlobalMaxPool":
            return [jaxpool.global_max_pool(x, keepdims=True, **where)]
        case "GlobalLpPool":
            return [jaxpool.lp_pool(x, x.shape[2:], p=p, **where)]
        case "MaxUnpool":
            return [max_unpool(attributes, where, x, *others)]
        case "RoiAlign":
            return [roi_align(attributes, where, x, *others)]
    arguments = sliding_arguments(attributes, x.ndim - 2) | where
    match node.op_type:
        case "LpPool":
            return [jaxpool.lp_pool(x, p=p, **arguments)]
        case "MaxPool" if len(node.output) == 2:
            return max_pool(attributes, arguments, x)
        case "MaxPool":
            return [jaxpool.max_pool(x, **arguments)]
    if name == FULL_WINDOW_DIVISOR:
        arguments["divisor_override"] = math.prod(arguments["window_shape"])
    counts_padding = attributes.get("count_include_pad", 0)
    return [jaxpool.avg_pool(x, count_include_pad=counts_padding, **arguments)]


def test_every_case_is_loaded():
    assert len(CASES) >= 65
    assert {case.model.graph.node[0].op_type for case in CASES} == set(OPERATORS)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_conformance(case, backend):
    ((inputs, outputs),) = case.data_sets
    results = run(case.name, *case.model.graph.node, *inputs, backend=backend)
    assert results[0].dtype == outputs[0].dtype
    for result, expected in zip(results, outputs, strict=True):
        assert result.shape == expected.shape
        np.testing.assert_allclose(result, expected, rtol=case.rtol, atol=case.atol)
