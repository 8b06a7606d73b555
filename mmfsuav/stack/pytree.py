"""PyTorch's pytree functions, whose public module requires optree."""

from torch.utils import _pytree

tree_flatten, tree_map, tree_unflatten = (
    _pytree.tree_flatten,
    _pytree.tree_map,
    _pytree.tree_unflatten,
)
