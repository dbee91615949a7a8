"""AdamW with less Python in each step."""

from collections.abc import Iterable

import torch
from torch import Tensor


class LeanAdamW(torch.optim.AdamW):
    """On a small KAN, `step`'s bookkeeping takes a fifth of the whole training step. `step_and_clear` skips it."""

    def __init__(self, parameters: Iterable[Tensor], learning_rate: float, weight_decay: float) -> None:
        super().__init__(parameters, learning_rate, weight_decay=weight_decay, fused=True)

    @torch.no_grad()
    def step_and_clear(self) -> None:
        """The same bits as `step()` and then `zero_grad()`, for parameters of one dtype on one device."""
        (group,) = self.param_groups
        parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
        states = [self.state[parameter] for parameter in parameters]
        if all(states):
            means, squares, steps = ([state[name] for state in states] for name in ("exp_avg", "exp_avg_sq", "step"))
            grads, (beta1, beta2) = [parameter.grad for parameter in parameters], group["betas"]
            settings = {name: group[name] for name in ("lr", "weight_decay", "eps", "amsgrad", "maximize")}
            # The public `torch.optim.adamw.adamw` ends in these two calls, but its checks add 5% to a small KAN's step.
            torch._foreach_add_(steps, 1)
            torch._fused_adamw_(parameters, grads, means, squares, [], steps, beta1=beta1, beta2=beta2, **settings)
        else:
            self.step()  # creates the state
        for parameter in parameters:
            parameter.grad = None
