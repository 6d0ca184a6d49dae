"""The networks of torchvision and timm, each offered as a factory like a user's own."""
