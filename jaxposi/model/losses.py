"""What a decision costs, given the mean and variance of the effect. All of it is on the z scale."""

from typing import ClassVar

from jaxposi.numerics.precision import Array
from jaxposi.numerics.pytree import Pytree


class Loss(Pytree):
    """A loss that is at most quadratic in the effect. Its parameters are single numbers."""

    # The loss in the effect's own units is this power of se times that on the z scale.
    degree: ClassVar[int]

    def if_dropped(self, mean: Array, var: Array) -> Array:
        """The expected loss of not selecting an effect."""
        raise NotImplementedError

    def if_selected(self, z: Array, mean: Array, var: Array) -> Array:
        """The expected loss of selecting the estimate z, when the effect has this posterior."""
        raise NotImplementedError


class SquaredError(Loss):
    """`(β - estimate)²`. The estimate is 0 if not selected, and otherwise the posterior mean or z itself."""

    uses_z: Array  # 1 or 0: a number, so that both estimators share one compiled program

    degree: ClassVar[int] = 2

    def if_dropped(self, mean: Array, var: Array) -> Array:
        return var + mean * mean

    def if_selected(self, z: Array, mean: Array, var: Array) -> Array:
        return var + self.uses_z * (mean - z) ** 2
