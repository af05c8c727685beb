"""Every public function documents itself, with an example that runs."""

import doctest
import inspect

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
