"""The paper notebooks, shipped so that `xaipaper reproduce` works outside a checkout."""
