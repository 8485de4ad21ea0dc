"""The deep Fisher network: supervised projections, the Fisher layer and their channel."""
