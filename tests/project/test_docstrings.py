"""Every public function documents itself, with an example that runs."""

import doctest
import inspect
import re
import typing

import jax
import jax.numpy as jnp
import pytest

import jaxpool

FUNCTIONS = [name for name in jaxpool.__all__ if inspect.isfunction(getattr(jaxpool, name))]


@pytest.mark.cpu
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_docstring_has_the_arguments_the_result_and_a_true_example(name):
    function = getattr(jaxpool, name)
    signature, text = inspect.signature(function), inspect.getdoc(function)
    for parameter in signature.parameters:
        assert f"{parameter}: " in text
    assert "\nReturns:\n" in text or signature.return_annotation is None

    names = {"jax": jax, "jnp": jnp, "jaxpool": jaxpool}
    examples = doctest.DocTestParser().get_doctest(text, names, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert (failed, attempted > 0) == (0, True)


def test_arguments_that_are_names_have_literal_types():
    layers = [layer for layer in vars(jaxpool.nn).values() if inspect.isclass(layer)]
    for function in [*(getattr(jaxpool, name) for name in FUNCTIONS), *layers]:
        for name, hint in typing.get_type_hints(function).items():
            if name in ("backend", "padding", "padding_mode", "activation", "method"):
                assert "Literal" in str(hint) and not re.search(r"\bstr\b", str(hint)), function
