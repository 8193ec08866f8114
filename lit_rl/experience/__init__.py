WINDOW = 20  # episodes in a mean return. Here, so that reports have it without importing torch.
