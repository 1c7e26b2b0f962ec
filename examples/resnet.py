"""ResNet-18 with the public ImageNet weights of timm/resnet18.a1_in1k, eager, compiled and loaded.

The first run downloads the weights (47 MB) from Hugging Face.
"""

import tempfile
from pathlib import Path

from huggingface_hub import hf_hub_download

import congeal as cg
import congeal.nn.functional as F
from congeal import nn
from congeal.static import InputSpec

INPUT_SPEC = [InputSpec([None, 3, 224, 224])]


def convolution(inputs, outputs, size, stride=1):
    return nn.Conv2D(inputs, outputs, size, stride, padding=size // 2, bias_attr=False)


class Residual(nn.Layer):
    def __init__(self, inputs, outputs, stride=1):
        super().__init__()
        self.conv1, self.bn1 = convolution(inputs, outputs, 3, stride), nn.BatchNorm2D(outputs)
        self.conv2, self.bn2 = convolution(outputs, outputs, 3), nn.BatchNorm2D(outputs)
        self.downsample = nn.Identity()
        if stride > 1:
            shrink = convolution(inputs, outputs, 1, stride)
            self.downsample = nn.Sequential(shrink, nn.BatchNorm2D(outputs))

    def forward(self, x):
        change = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        return F.relu(self.downsample(x) + change)


class ResNet18(nn.Layer):
    def __init__(self, classes=1000):
        super().__init__()
        self.conv1, self.bn1 = convolution(3, 64, 7, stride=2), nn.BatchNorm2D(64)
        self.layer1 = nn.Sequential(Residual(64, 64), Residual(64, 64))
        self.layer2 = nn.Sequential(Residual(64, 128, stride=2), Residual(128, 128))
        self.layer3 = nn.Sequential(Residual(128, 256, stride=2), Residual(256, 256))
        self.layer4 = nn.Sequential(Residual(256, 512, stride=2), Residual(512, 512))
        self.fc = nn.Linear(512, classes)

    def forward(self, images):
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(images))), 3, stride=2, padding=1)
        for stage in (self.layer1, self.layer2, self.layer3, self.layer4):
            x = stage(x)
        return self.fc(x.mean(axis=[2, 3]))


def pretrained(offline=False):
    """The model in eval mode. PyTorch has other names for statistics, and transposes a Linear."""
    path = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors", local_files_only=offline)
    model, stored = ResNet18(), cg.load(path)
    stored["fc.weight"] = stored["fc.weight"].t()
    model.set_state_dict(
        {
            key: stored[key.replace("_mean", "running_mean").replace("_variance", "running_var")]
            for key in model.state_dict()
        }
    )
    model.eval()
    return model


def photographs():
    """The centres of scikit-learn's two sample photographs, a temple and a flower, normalised."""
    from sklearn.datasets import load_sample_images

    pixels = cg.to_tensor(load_sample_images().images, "float32")[:, :, 107:534] / 255
    pixels = (pixels - cg.to_tensor([0.485, 0.456, 0.406])) / cg.to_tensor([0.229, 0.224, 0.225])
    return F.interpolate(pixels.transpose([0, 3, 1, 2]), size=[224, 224], mode="bilinear")


@cg.no_grad()
def main():
    model, images = pretrained(), photographs()
    results = {"eager": model(images)}
    results["compiled"] = cg.jit.to_static(model, input_spec=INPUT_SPEC)(images)
    with tempfile.TemporaryDirectory() as folder:
        cg.jit.save(model, Path(folder, "resnet18"))
        results["loaded"] = cg.jit.load(Path(folder, "resnet18"))(images)
    for label, logits in results.items():
        difference = (logits - results["eager"]).abs().max().item()
        classes = logits.topk(3)[1].tolist()
        print(f"{label:8} top ImageNet classes {classes}, {difference:.0e} from eager")


if __name__ == "__main__":
    main()
