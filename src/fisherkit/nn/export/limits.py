"""How a model that no graph can hold is refused."""

from fisherkit.errors import InputError


def cannot_export(reason: str, remedy: str) -> InputError:
    return InputError(
        f"This model cannot be exported. {reason}, which the ONNX graph cannot hold. {remedy}, "
        "or run the model with `fisherkit serve`."
    )
