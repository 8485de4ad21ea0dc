from fisherkit.arrays import Array, FloatArray, IntArray

def supported_levels() -> list[str]: ...
def resize(pixels: Array, gain: float, out: FloatArray) -> None: ...
def widen(halves: IntArray, out: FloatArray) -> None: ...
def dense_sift(
    grey: FloatArray,
    step: int,
    cell: int,
    min_contrast: float,
    root: bool,
    projection: FloatArray | None,
    out: FloatArray,
) -> None: ...
def colour_statistics(
    planes: FloatArray, step: int, cell: int, projection: FloatArray | None, out: FloatArray
) -> None: ...

class Mixture:
    def __init__(self, weights: FloatArray, means: FloatArray, variances: FloatArray) -> None: ...
    def statistics(
        self,
        descriptors: FloatArray,
        threshold: float,
        weights: FloatArray | None,
        regions: IntArray | None,
        counts: FloatArray,
        moments: FloatArray,
    ) -> float: ...
    def posteriors(
        self, descriptors: FloatArray, threshold: float
    ) -> tuple[IntArray, IntArray, FloatArray]: ...

