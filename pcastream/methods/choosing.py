"""The methods, and the rule that picks one."""

from pcastream.methods.base import Method
from pcastream.methods.covariance.method import CovarianceMethod
from pcastream.methods.iterative.method import IterativeMethod

# `auto` takes the first that suits.
METHODS: tuple[type[Method], ...] = (CovarianceMethod, IterativeMethod)


def choose_method(name: str, p: int) -> type[Method]:
    return next(method for method in METHODS if name == method.name or (name == "auto" and method.suits(p)))
