"""MDETR's two image backbones. Each maps [B, 3, H, W] to its last feature map, [B, channels, H/32, W/32]."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Blocks, output channels, depthwise kernel and first stride of each stage.
_B5_STAGES = (
    (3, 24, 3, 1),
    (5, 40, 3, 2),
    (5, 64, 5, 2),
    (7, 128, 3, 2),
    (7, 176, 5, 1),
    (9, 304, 5, 2),
    (3, 512, 3, 1),
)


class FrozenNorm(nn.Module):
    """Batch norm with fixed statistics. MDETR uses 1e-5 for both backbones, though EfficientNet's own is 1e-3."""

    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        for name, value in (("weight", 1.0), ("bias", 0.0), ("running_mean", 0.0), ("running_var", 1.0)):
            self.register_buffer(name, torch.full((channels,), value))

    def forward(self, x: Tensor) -> Tensor:
        return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, eps=1e-5)


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, inner: int, stride: int, first: bool) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, inner, 1, bias=False), FrozenNorm(inner)
        self.conv2, self.bn2 = nn.Conv2d(inner, inner, 3, stride, 1, bias=False), FrozenNorm(inner)
        self.conv3, self.bn3 = nn.Conv2d(inner, 4 * inner, 1, bias=False), FrozenNorm(4 * inner)
        shortcut = [nn.Conv2d(inputs, 4 * inner, 1, stride, bias=False), FrozenNorm(4 * inner)] if first else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        y = F.relu(self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))))
        return F.relu(self.bn3(self.conv3(y)) + self.downsample(x))


class ResNet(nn.Sequential):
    """torchvision's layout. ResNet-101 has blocks (3, 4, 23, 3) and width 64."""

    def __init__(self, blocks: Sequence[int], width: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, width, 7, 2, 3, bias=False), FrozenNorm(width)
        self.relu, self.maxpool = nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        self.channels = width
        for stage, count in enumerate(blocks):
            layer, inner = nn.Sequential(), width * 2**stage
            for index in range(count):
                layer.append(_Bottleneck(self.channels, inner, 2 if stage and not index else 1, first=not index))
                self.channels = 4 * inner
            self.add_module(f"layer{stage + 1}", layer)


class _SameConv(nn.Conv2d):
    """TensorFlow's "same" padding, which puts the odd pixel right or below."""

    def forward(self, x: Tensor) -> Tensor:
        kernel, stride = self.kernel_size[0], self.stride[0]
        down, across = (max((math.ceil(n / stride) - 1) * stride + kernel - n, 0) for n in x.shape[-2:])
        return super().forward(F.pad(x, (across // 2, across - across // 2, down // 2, down - down // 2)))


class _SqueezeExcite(nn.Module):
    def __init__(self, channels: int, inner: int) -> None:
        super().__init__()
        self.conv_reduce, self.conv_expand = nn.Conv2d(channels, inner, 1), nn.Conv2d(inner, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.conv_expand(F.silu(self.conv_reduce(x.mean((2, 3), keepdim=True)))).sigmoid()


class _MobileBlock(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int, expand: bool) -> None:
        super().__init__()
        inner = 6 * inputs if expand else inputs
        if expand:
            self.conv_pw, self.bn1, self.act1 = nn.Conv2d(inputs, inner, 1, bias=False), FrozenNorm(inner), nn.SiLU()
        self.conv_dw = _SameConv(inner, inner, kernel, stride, groups=inner, bias=False)
        self.add_module("bn2" if expand else "bn1", FrozenNorm(inner))
        self.act2, self.se = nn.SiLU(), _SqueezeExcite(inner, inputs // 4)
        self.add_module("conv_pwl" if expand else "conv_pw", nn.Conv2d(inner, outputs, 1, bias=False))
        self.add_module("bn3" if expand else "bn2", FrozenNorm(outputs))
        self.residual = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x) if self.residual else super().forward(x)


class EfficientNetB5(nn.Sequential):
    """timm's `tf_efficientnet_b5_ns`, without its head."""

    def __init__(self) -> None:
        super().__init__()
        self.channels = 48
        self.conv_stem, self.bn1, self.act1 = _SameConv(3, 48, 3, 2, bias=False), FrozenNorm(48), nn.SiLU()
        self.blocks = nn.Sequential()
        for stage, (count, outputs, kernel, stride) in enumerate(_B5_STAGES):
            blocks = nn.Sequential()
            for index in range(count):
                blocks.append(_MobileBlock(self.channels, outputs, kernel, 1 if index else stride, expand=stage > 0))
                self.channels = outputs
            self.blocks.append(blocks)
