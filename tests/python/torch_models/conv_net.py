"""An image classifier in the manner of ResNet, where the first block of each stage has a shortcut with weights."""

import torch
from torch import nn

STEM, WIDTHS, DEPTHS, CLASSES = 12, (20, 28, 44), (3, 4, 3), 11


class Block(nn.Module):
    def __init__(self, before, width, stride):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(before, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        self.relu = nn.ReLU()
        self.downsample = None
        if before != width:
            self.downsample = nn.Sequential(nn.Conv2d(before, width, 1, stride, bias=False), nn.BatchNorm2d(width))

    def forward(self, x):
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        return self.relu(y + (x if self.downsample is None else self.downsample(x)))


def stage(before, width, depth):
    return nn.Sequential(Block(before, width, 2), *(Block(width, width, 1) for _ in range(depth - 1)))


class ConvNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, STEM, 7, 2, 3, bias=False), nn.BatchNorm2d(STEM)
        self.relu, self.maxpool = nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        self.layer1, self.layer2, self.layer3 = map(stage, (STEM, *WIDTHS), WIDTHS, DEPTHS)
        self.avgpool, self.fc = nn.AdaptiveAvgPool2d(1), nn.Linear(WIDTHS[-1], CLASSES)

    def forward(self, image):
        x = self.maxpool(self.relu(self.bn1(self.conv1(image))))
        x = self.layer3(self.layer2(self.layer1(x)))
        return self.fc(self.avgpool(x).flatten(1))

    def example(self):
        return {"image": (torch.randn(2, 3, 64, 64), {0: "batch"})}, {"logits": {0: "batch"}}
