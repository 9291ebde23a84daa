"""File formats. Each owns its detection, reader and patcher."""
