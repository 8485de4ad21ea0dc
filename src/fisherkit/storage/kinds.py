"""The classes that a file may hold, by names that outlive class and module names.

A kind's name is part of the format: a class may move, but its kind is never renamed. Only these
classes are ever built on loading, and each is imported when first needed.
"""

KINDS: dict[str, str] = {
    "calibration": "fisherkit.heads.calibration:Calibration",
    "fisher-layer": "fisherkit.network.layer:FisherLayer",
    "fisher-network": "fisherkit.network.channel:FisherNetworkChannel",
    "linear-svm": "fisherkit.heads.linear:LinearSVM",
    "mlp": "fisherkit.heads.mlp:MLP",
    "product-quantiser": "fisherkit.encoding.quantiser:ProductQuantiser",
    "random-features": "fisherkit.heads.kernel_maps:RandomFeatures",
    "whitening": "fisherkit.encoding.whitening:Whitening",
}
