"""Why a model answers as it does: heat maps, and what units respond to."""
