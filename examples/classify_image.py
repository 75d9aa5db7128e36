"""Says what is in a picture, with ResNet-50.

pip install ".[examples]"
python examples/classify_image.py photo.jpg
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from transformers import AutoModelForImageClassification

import tensmith as ts

REPOSITORY = "microsoft/resnet-50"
# What the model was trained on: the middle of the picture, with ImageNet's statistics taken out.
SIDE, CROPPED_SHARE = 224, 0.875
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def export(path, batch=1):
    """Writes the model as ONNX, and returns its labels."""
    network = AutoModelForImageClassification.from_pretrained(REPOSITORY).eval()
    example = torch.zeros(batch, 3, SIDE, SIDE)
    torch.onnx.export(network, (example,), path, input_names=["pixel_values"], verbose=False)
    return network.config.id2label


def read_pixels(path):
    picture = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    middle = ImageOps.fit(picture, (SIDE, SIDE), bleed=(1 - CROPPED_SHARE) / 2)
    pixels = (np.asarray(middle, np.float32) / 255 - MEAN) / DEVIATION
    return pixels.transpose(2, 0, 1)[None]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Image classification with ResNet-50.")
    parser.add_argument("picture", type=Path)
    pixels = read_pixels(parser.parse_args().picture)

    with tempfile.TemporaryDirectory() as folder:
        labels = export(Path(folder, "resnet50.onnx"))
        model = ts.compile(Path(folder, "resnet50.onnx"))

    (logits,) = model(pixels)
    odds = np.exp(logits - logits.max())
    for best in np.argsort(-logits)[:3]:
        print(f"{odds[best] / odds.sum():6.1%}  {labels[best]}")
