"""What a decision costs, given the mean and variance of the effect. All of it is on the z scale."""

from typing import ClassVar

from jaxposi.numerics.precision import Array, array_module
from jaxposi.numerics.pytree import Pytree


class Loss(Pytree):
    """A loss that is at most quadratic in the effect. Its parameters are single numbers."""

    # The loss in the effect's own units is this power of se times that on the z scale.
    degree: ClassVar[int]
    # Whether it is given in the effect's units even under a prior on the z scale.
    is_always_on_effects: ClassVar[bool] = False
    # A loss of both signs may cancel to nothing, so its relative errors are taken against at least this.
    least_size: ClassVar[float] = 0.0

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


class Gain(Loss):
    """Minus the effect of what is selected, taken in the direction in which it is acted on."""

    direction: Array  # 1 or -1, or 0 for the sign of z

    degree: ClassVar[int] = 1
    is_always_on_effects: ClassVar[bool] = True
    least_size: ClassVar[float] = 0.01

    def if_dropped(self, mean: Array, var: Array) -> Array:
        return 0 * mean

    def if_selected(self, z: Array, mean: Array, var: Array) -> Array:
        xp = array_module((self, z, mean))
        return -xp.where(self.direction == 0, xp.sign(z), self.direction) * mean
