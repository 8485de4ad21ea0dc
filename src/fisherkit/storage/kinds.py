"""The classes that a file may hold, by names that outlive class and module names.

A kind's name is part of the format: a class may move, but its kind is never renamed. Only these
classes are ever built on loading, and each is imported when first needed.
"""

KINDS: dict[str, str] = {
    "backbone": "fisherkit.models.pretrained:Backbone",
    "bag-of-words": "fisherkit.encoding.bags:BagOfWords",
    "branch": "fisherkit.models.branch:Branch",
    "calibration": "fisherkit.heads.calibration:Calibration",
    "classifier": "fisherkit.models.classifier:ImageClassifier",
    "colour-statistics": "fisherkit.descriptors.dense:ColourStatistics",
    "dense-descriptors": "fisherkit.descriptors.stage:DenseDescriptors",
    "dense-sift": "fisherkit.descriptors.dense:DenseSift",
    "embedding": "fisherkit.models.layers:Embedding",
    "encoder": "fisherkit.models.encoder:ImageEncoder",
    "extractor": "fisherkit.models.extractor:Extractor",
    "fisher-channel": "fisherkit.encoding.channel:FisherChannel",
    "fisher-layer": "fisherkit.network.layer:FisherLayer",
    "fisher-network": "fisherkit.network.channel:FisherNetworkChannel",
    "fisher-vector": "fisherkit.encoding.bags:FisherVector",
    "frozen-channel": "fisherkit.models.layers:FrozenChannel",
    "hidden-layer": "fisherkit.models.layers:HiddenLayer",
    "image-preparer": "fisherkit.data.preparation:ImagePreparer",
    "kernel-head": "fisherkit.models.branch:KernelHead",
    "linear-svm": "fisherkit.heads.linear:LinearSVM",
    "mixture": "fisherkit.encoding.mixture:Mixture",
    "mlp": "fisherkit.heads.mlp:MLP",
    "own-descriptors": "fisherkit.descriptors.patches:OwnDescriptors",
    "patch-grid": "fisherkit.descriptors.grid:PatchGrid",
    "pooled-channel": "fisherkit.models.pretrained:PooledChannel",
    "product-quantiser": "fisherkit.encoding.quantiser:ProductQuantiser",
    "projection": "fisherkit.encoding.projection:Projection",
    "random-features": "fisherkit.heads.kernel_maps:RandomFeatures",
    "supervised-reduction": "fisherkit.heads.reduction:SupervisedReduction",
    "token-channel": "fisherkit.models.pretrained:TokenChannel",
    "vlad": "fisherkit.encoding.bags:VLAD",
    "whitening": "fisherkit.encoding.whitening:Whitening",
}
