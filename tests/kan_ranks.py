"""One of the two processes of `test_two_ranks_on_loopback`."""

import sys
from datetime import timedelta

import pytest
import torch
from torch import distributed
from torch.distributed import fsdp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

from pfs_lib import KAN
from pfs_lib.kan import holders
from tests.kan_reference import train


def assert_replicas_agree(net):
    states = [None, None]
    distributed.all_gather_object(states, net.state_dict())
    assert_close(*states, atol=0, rtol=0)


def replicas_make_the_same_changes(x, y, build_optimizer, **settings):
    net = KAN([2, 3, 1])
    net.fit_grid(x)
    wrapped, optimizer = DistributedDataParallel(net, **settings), build_optimizer(net.parameters())
    for change in (net.update_grid, net.fit_grid):
        train(wrapped, x, y, 3, optimizer)
        x = 1.5 * x
        change(x)
        assert (net.layers[0].grid[0] <= x).all() and (x <= net.layers[0].grid[1]).all()
        train(wrapped, x, y, 3, optimizer)
        assert_replicas_agree(net)
    net.refine(10)
    with pytest.raises(RuntimeError, match="wrap the model again"):
        wrapped(x)
    before = net.layers[0].coefficients.detach().clone()
    train(DistributedDataParallel(wrapped.module), x, y, 3, optimizer)
    assert not torch.equal(net.layers[0].coefficients, before)
    assert_replicas_agree(net)


def a_sharded_model_refuses(x):
    net = fsdp.fully_shard(KAN([2, 4]), mesh=init_device_mesh("cpu", (2,)))
    for _ in ("sharded", "gathered by a forward pass"):
        with pytest.raises(RuntimeError, match="sharded"):
            net.update_grid(x)
        net(x)


def a_rank_on_its_own_is_told(x):
    net = KAN([2, 1])
    with pytest.raises(RuntimeError, match="every rank must call"):
        net.update_grid(x)
    net.layers[0].replicated = False
    assert net.update_grid(x) > 0


if __name__ == "__main__":
    meeting, rank = sys.argv[1], int(sys.argv[2])
    distributed.init_process_group("gloo", meeting, rank=rank, world_size=2)
    torch.manual_seed(rank)
    x = torch.rand(40 + rank, 2) + 2 * rank
    y = x[:, :1].sin()
    replicas_make_the_same_changes(x, y, torch.optim.Adam, broadcast_buffers=False)
    replicas_make_the_same_changes(x, y, lambda weights: ZeroRedundancyOptimizer(weights, torch.optim.Adam))
    a_sharded_model_refuses(x)
    holders.RANKS_TIMEOUT = timedelta(seconds=2)
    holders._side_group.cache_clear()
    distributed.barrier()
    holders._side_group(distributed.group.WORLD)
    if rank == 1:
        a_rank_on_its_own_is_told(x)
    distributed.barrier()
    distributed.destroy_process_group()
