"""How Python hands work to a KAN kernel: as addresses and sizes, which pass and compile far quicker than arrays."""

from typing import Any, NamedTuple

from numba import njit, types
from numba.extending import intrinsic

Address = int  # of contiguous float32 values, unless stated
Taps = tuple[int, ...]  # k + 1 items: its length fixes the spline order at compile time, so the loops over it unroll

# Kernels allocate nothing, so they can do without reference counts.
inlined = njit(_nrt=False, forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


class Job(NamedTuple):
    """For the kernels that read rows of inputs. Fields that a kernel does not use are 0."""

    work: Address  # `work_size` values for each thread
    work_size: int
    polynomials: Address  # (k + 1, k + 1)
    by_inputs: int  # whether threads share out the inputs, or else the rows
    n_rows: int
    n_in: int
    n_bases: int
    n_out: int
    out: Address  # the result or, in a backward pass, its gradient
    x: Address  # (rows, inputs)
    grid: Address  # (2, inputs)
    scaling: Address  # (2, inputs)
    coefficients: Address  # (inputs, G + k, outputs)
    spline_weight: Address  # (inputs, outputs)
    base_weight: Address  # (inputs, outputs)
    grad_x: Address
    grad_coefficients: Address  # like the next two, with a copy for each thread if they share out the rows
    grad_spline_weight: Address
    grad_base_weight: Address


def reader_of(fields: Any) -> Any:
    """A function that reads such a named tuple of integers from an address."""
    kind = types.NamedUniTuple(types.int64, len(fields._fields), fields)

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(builder.bitcast(args[0], context.get_value_type(kind).as_pointer()))

    return intrinsic(lambda _, address: (kind(address), generate))


read_job = reader_of(Job)


@inlined
def share(job: Job, part: int, parts: int) -> tuple[int, int, int, int]:
    """Where one thread's rows start and stop, and then its inputs."""
    if job.by_inputs:
        return 0, job.n_rows, job.n_in * part // parts, job.n_in * (part + 1) // parts
    return job.n_rows * part // parts, job.n_rows * (part + 1) // parts, 0, job.n_in
