"""`scaled_dot_product_attention`, with fewer passes than PyTorch's own decomposition takes."""

from typing import Any

import torch


def attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """Only the queries are scaled, so that the keys are read just as a cache holds them."""
    if is_causal:
        attn_mask = torch.ones(query.shape[-2], key.shape[-2], dtype=torch.bool).tril()
    if enable_gqa:
        key, value = (_repeated(x, query.shape[-3]) for x in (key, value))
    wide = torch.promote_types(query.dtype, torch.float32)
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    scores = query.to(wide) * scale @ key.to(wide).mT
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        scores = scores.where(attn_mask, -torch.inf)
    elif attn_mask is not None:
        scores, attn_mask = scores + attn_mask, attn_mask != -torch.inf
    shares = scores.softmax(-1)
    y = (torch.dropout(shares, dropout_p, True) if dropout_p else shares) @ value.to(wide)
    if attn_mask is not None and not is_causal:  # A query that sees no key gives 0, and not NaN.
        y = y.where(attn_mask.amax(-1, keepdim=True), 0.0)
    return y.to(query.dtype)


def _repeated(x: Any, heads: int) -> Any:
    *batch, groups, length, width = x.shape
    return x.unsqueeze(-3).expand(*batch, groups, heads // groups, length, width).flatten(-4, -3)


AS_OUR_ATTENTION = dict.fromkeys(
    [
        torch.nn.functional.scaled_dot_product_attention,
        torch.ops.aten.scaled_dot_product_attention.default,
    ],
    attention,
)
