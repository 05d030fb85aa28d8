"""How dubio fails: an exception for concrete bad input, a status inside a batch or a trace."""

import enum


class InputError(ValueError):
    """Input that cannot be used. The message names the place and the remedy."""


class Status(enum.IntEnum):
    """The outcome for one row of a batch. Results are NaN unless CONVERGED or IMPRECISE."""

    CONVERGED = 0
    STEP_LIMIT = 1
    NOT_FINITE = 2
    INVALID_INPUT = 3
    UNRESOLVED = 4
    IMPRECISE = 5
    UNDEFINED = 6
    TOO_MANY_MAXIMA = 7
    IMPROPER = 8
    UNSAMPLED = 9

    @property
    def explanation(self) -> str:
        return _EXPLANATIONS[self]


_EXPLANATIONS = {
    Status.CONVERGED: "converged",
    Status.STEP_LIMIT: "the solver ran out of steps",
    Status.NOT_FINITE: "the numbers overflowed; look for a misplaced exponent, and use float64",
    Status.INVALID_INPUT: "a value, error, ε or level is not finite or is out of range",
    Status.UNRESOLVED: "rounding swamps the errors; subtract an offset, enable float64, or lower ε",
    Status.IMPRECISE: "the toys or draws ran out before the Monte Carlo error met its target",
    Status.UNDEFINED: "there are no more measurements than parameters, so nothing to test",
    Status.TOO_MANY_MAXIMA: "the region holds over eight maxima; lower the level or ε",
    Status.IMPROPER: "the posterior has no finite integral; use a proper prior, or more data",
    Status.UNSAMPLED: "the prior lies beyond the reach of the draws; pass it to dubio.sample",
}
