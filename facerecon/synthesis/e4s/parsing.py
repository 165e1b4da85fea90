"""The region map of a wide crop. The dense predictor is the parser."""

import torch
from torch import Tensor
from torch.nn import functional as F

from facerecon.bfm.regions import REGIONS
from facerecon.perception.dense import predict_dense
from facerecon.perception.dense_network import SIZE as PARSED_SIZE


def parser_input(crops: Tensor) -> Tensor:
    return F.interpolate(crops, (PARSED_SIZE, PARSED_SIZE), mode="bilinear", antialias=True)


def region_labels(maps: Tensor, size: int) -> Tensor:
    """(B, 1, size, size) indices into `REGIONS`, from the dense network's maps."""
    logits = F.interpolate(maps[:, : len(REGIONS)].float(), (size, size), mode="bilinear")
    return logits.argmax(1, keepdim=True)


def parse(crops: Tensor) -> Tensor:
    """(B, 3, S, S) sRGB to (B, 1, S, S) indices into `REGIONS`."""
    return region_labels(predict_dense.maps(parser_input(crops)), crops.shape[-1])


def among(labels: Tensor, *names: str) -> Tensor:
    """True where the labels are of these regions."""
    return torch.isin(labels, labels.new_tensor([REGIONS.index(name) for name in names]))
