"""Tiny networks with random weights, saved as `transformers` saves pretrained ones."""

import json

import torch
import transformers

SIDE, MEAN, DEVIATION = 32, [0.4, 0.5, 0.6], [0.2, 0.25, 0.3]


def save_backbone(folder, kind, seed=0):
    """A "resnet" with a 4×4 map of 16 channels, or a "vit" with 4×4 tokens of 16 values."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        if kind == "resnet":
            config = transformers.ResNetConfig(
                embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1]
            )
        else:
            config = transformers.ViTConfig(
                hidden_size=16,
                num_hidden_layers=1,
                num_attention_heads=2,
                intermediate_size=32,
                image_size=SIDE,
                patch_size=8,
                initializer_range=0.2,
            )
        transformers.AutoModelForImageClassification.from_config(config).save_pretrained(folder)
    preprocessing = {"size": SIDE, "image_mean": MEAN, "image_std": DEVIATION}
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessing))
    return str(folder)
