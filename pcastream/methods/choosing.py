"""The methods, and the rule that picks one."""

from pcastream.methods.base import FitInput, Method
from pcastream.methods.covariance.factor import FactorMethod
from pcastream.methods.covariance.method import CovarianceMethod
from pcastream.methods.iterative.method import IterativeMethod

# `auto` takes the first that suits.
METHODS: tuple[type[Method], ...] = (FactorMethod, CovarianceMethod, IterativeMethod)


def choose_method(inputs: FitInput) -> Method:
    name = inputs.options.method
    return next(one for one in METHODS if name == one.name or (name == "auto" and one.suits(inputs)))(inputs)
