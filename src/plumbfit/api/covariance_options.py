"""The options that choose the standard errors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from plumbfit.api.values import is_whole
from plumbfit.errors import OptionError, check_choice, quoted
from plumbfit.inference.covariance import HC, KINDS
from plumbfit.losses import Absolute, Huber, Loss, Quantile, Squared
from plumbfit.sources.base import CLUSTERS, Role
from plumbfit.sources.frames import FrameTable, is_dask, is_frame


def cluster_sides(cluster: Any) -> dict[Role, Any]:
    """One or two columns: names, arrays, or the columns of a frame or a matrix."""
    if is_frame(cluster):
        table = FrameTable(cluster)
        columns = [table.column(name) for name in table.names]
    elif is_dask(cluster) and cluster.ndim == 2 and hasattr(cluster, "columns"):
        columns = [cluster[name] for name in cluster.columns]
    elif getattr(cluster, "ndim", 1) == 2:
        columns = list(cluster.T)
    elif (
        isinstance(cluster, list | tuple)
        and cluster
        and (
            (len(cluster) <= 3 and isinstance(cluster[0], str))
            or (hasattr(cluster[0], "__len__") and not isinstance(cluster[0], str))
        )
    ):
        columns = list(cluster)
    else:
        columns = [cluster]
    if not 1 <= len(columns) <= 2:
        raise OptionError(f"cluster takes one or two columns, not {len(columns)}.")
    return dict(zip(CLUSTERS, columns, strict=False))


def covariance_kind(cov: Any, lags: Any, loss: Loss, sides: Mapping[Role, Any]) -> str:
    is_clustered, has_corner = Role.CLUSTER in sides, isinstance(loss, Quantile | Absolute)
    if cov is not None:
        check_choice("cov", cov, KINDS)
    elif is_clustered:
        cov = "cluster"
    if is_clustered != (cov == "cluster"):
        raise OptionError(
            f'cluster goes with cov="cluster", not with cov="{cov}". Leave out one of them.'
            if is_clustered
            else 'cov="cluster" needs to know the groups, as in cluster="firm".'
        )
    if (lags is not None) != (cov == "HAC"):
        raise OptionError('cov="HAC" and lags go together, as in cov="HAC", lags=4.')
    if cov == "HAC":
        if not is_whole(lags) or int(lags) < 0:
            raise OptionError(f"lags must be a whole number from 0 up, not {quoted(lags)}.")
        if Role.FREQUENCY in sides:
            raise OptionError(
                'cov="HAC" needs rows in time order, which rows with a frequency do not have.'
            )
    if cov in HC and has_corner:
        raise OptionError(
            f'A quantile fit\'s own errors already allow for unequal spread. Leave out cov="{cov}".'
        )
    if cov in ("HC2", "HC3") and not isinstance(loss, Squared):
        raise OptionError(f'cov="{cov}" is defined only for the squared loss. Use cov="HC1".')
    if cov is not None:
        return cov
    if isinstance(loss, Squared):
        return "known" if Role.SIGMA in sides else "classical"
    return "nid" if has_corner else "huber" if isinstance(loss, Huber) else "HC0"
