"""Measures one slope twice, by autograd and by finite differences, so that the two can be compared.

The *sources* are the tensors that are differentiated with respect to. They all move along one
random direction, and the slope is that of a weighted sum of the outputs.
"""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from gnncheck.properties.engine.measurements import Slope
from gnncheck.properties.engine.tolerance import rounding_of_outputs, step_size
from gnncheck.properties.engine.weights import Direction
from gnncheck.torch_models.gradients import cotangent, summarised_gradients

#: Runs a function with a step added to each source, or with none if no steps are given. It gives
#: the outputs, and the sources as they were used.
Run = Callable[[Sequence[Direction]], tuple[Sequence[Tensor], Sequence[Tensor]]]


def slope(run: Run, epsilon: float, differentiate: bool = True) -> Slope | None:
    """Measure the slope. Returns None if there are no outputs, or if a step changes their shapes.

    ``epsilon`` is the machine epsilon of the run's floats. Without ``differentiate``, only the
    finite differences are taken, and autograd's slope is given as 0. The result is None too if
    there are no sources.
    """
    all_outputs, sources = run(())
    kept = [place for place, each in enumerate(all_outputs) if _has_slope(each, differentiate)]
    if not kept or not sources:
        return None
    outputs = [all_outputs[place] for place in kept]
    centre = _flat(outputs)  # [entries]
    # ``summarised_gradients`` sums the outputs with these same weights.
    weights_of_the_sum = _flat([cotangent(output) for output in outputs])  # [entries]

    noise = torch.Generator().manual_seed(0)
    direction = [Direction.random(source, noise) for source in sources]
    by_autograd = _autograd_slope(outputs, sources, direction) if differentiate else 0.0

    step = step_size(epsilon)
    at = {0: centre}  # The outputs after so many steps.
    for steps in (1, -1, 2):
        all_moved, _ = run([each.times(steps * step) for each in direction])
        moved = [all_moved[place] for place in kept]
        if [each.shape for each in moved] != [each.shape for each in outputs]:
            return None
        at[steps] = _flat(moved)
        found = _by_differences(at, weights_of_the_sum, epsilon)._replace(autograd=by_autograd)
        # The further steps are there to excuse a gap, so they are not needed if there is none.
        if differentiate and steps == 1 and not found.disagrees:
            break
    return found


def _by_differences(at: Mapping[int, Tensor], weights_of_the_sum: Tensor, epsilon: float) -> Slope:
    """The slope at step 0, from the outputs ``at`` some consecutive steps. Autograd's is left 0."""
    step = step_size(epsilon)
    points = torch.stack([at[steps] for steps in sorted(at)])  # [points, entries]
    finite = points.isfinite().all(0)  # Infinite entries, such as masks, have no slope.
    rises = points[:, finite].diff(dim=0) / step  # [points - 1, finite entries]
    rise_at_centre = rises[:2].mean(0)  # The first two are those on either side of step 0.
    error = rounding_of_outputs(epsilon) * at[0][finite].norm() / step
    if len(rises) > 1:
        # Where the outputs are smooth the rises agree, so their gaps show a kink or a jump.
        error += rises.diff(dim=0).abs().amax(0).norm()
    return Slope(
        measured=float(rise_at_centre @ weights_of_the_sum[finite]),
        autograd=0.0,
        size=float(rise_at_centre.norm()),
        error=float(error),
    )


def _has_slope(output: Tensor, needs_gradient: bool) -> bool:
    is_dense_float = output.is_floating_point() and output.layout == torch.strided
    return is_dense_float and (output.requires_grad or not needs_gradient)


def _autograd_slope(
    outputs: Sequence[Tensor], sources: Sequence[Tensor], direction: Sequence[Direction]
) -> float:
    def along_the_direction(place: int, gradient: Tensor) -> Tensor:
        return direction[place].dot(gradient)

    parts = summarised_gradients(outputs, sources, along_the_direction)
    return sum(float(part) for part in parts if part is not None)


def _flat(parts: Sequence[Tensor]) -> Tensor:
    """All the entries in one float64 vector."""
    return torch.cat([part.detach().to_dense().flatten().cpu().double() for part in parts])
