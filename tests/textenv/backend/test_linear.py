import runpy
from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from textenv.backend import linear as module
from textenv.backend.linear import cached_weights, linear


@pytest.fixture(autouse=True)
def onednn_on_any_vendor(monkeypatch):
    monkeypatch.setattr(module, "_USE_ONEDNN", hasattr(torch.ops.mkldnn, "_linear_pointwise"))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("rows", [(1,), (12, 1), (20, 11)])
def test_linear_equals_pytorchs_with_two_orders_of_gradient(rows, transposed):
    weight = torch.randn(500, 1001).T if transposed else torch.randn(1001, 500)
    tensors = [each.requires_grad_() for each in (torch.randn(*rows, 500) / 20, weight, torch.randn(1001))]
    results = []
    for product in (linear, functional.linear):
        outputs = product(*tensors)
        first = torch.autograd.grad(outputs.tanh().sum(), tensors, create_graph=True)
        results.append((outputs, first, torch.autograd.grad(first[0].square().mean(), tensors)))
    assert_close(*results, atol=2e-3, rtol=1e-3)


@torch.no_grad()
@pytest.mark.parametrize("lower", [False, True])
def test_a_converted_weight_is_its_own_views_and_is_dropped_with_the_promise(lower):
    inputs, weight = torch.randn(8, 500) / 20, torch.randn(500, 500)
    for _ in range(2):
        weight.normal_()
        views = [weight, weight.T, weight[:300], weight[200:]] * 6
        with cached_weights(), torch.autocast("cpu", enabled=lower):
            results = [linear(inputs, view, view[:, 0]).float() for view in views]
        for view, result in zip(views, results, strict=True):
            assert_close(result, inputs @ view.T + view[:, 0], atol=0.1 if lower else 1e-4, rtol=0)


@torch.no_grad()
@pytest.mark.parametrize(
    ("processor", "instructions", "missing", "used"),
    [
        ("AMD EPYC", "AVX512", None, True),
        ("AMD Ryzen 5 3600", "AVX2", None, True),
        (None, "AVX2", None, True),
        ("Intel Xeon", "AVX512", None, False),
        ("AMD Phenom", "DEFAULT", None, False),
        ("AMD EPYC", "AVX512", "_linear_pointwise", False),
        ("AMD EPYC", "AVX512", "_reorder_linear_weight", False),
    ],
)
def test_onednn_is_used_only_where_it_exists_and_is_faster(processor, instructions, missing, used, monkeypatch):
    calls = []
    operators = {
        "_linear_pointwise": lambda *arguments: calls.append(1) or functional.linear(*arguments[:3]),
        "_reorder_linear_weight": lambda weight, rows: weight,
    }
    operators.pop(missing, None)
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace(**operators))
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: instructions)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": processor}, raising=False)
    if processor is None:
        monkeypatch.delattr(torch.cpu, "get_capabilities")
    fresh = SimpleNamespace(**runpy.run_path(module.__file__))
    inputs, weight, bias = torch.randn(8, 500) / 20, torch.randn(500, 500), torch.randn(500)
    with fresh.cached_weights():
        for _ in range(6):
            assert_close(fresh.linear(inputs, weight, bias), inputs @ weight.T + bias, atol=1e-4, rtol=0)
    assert bool(calls) == used
