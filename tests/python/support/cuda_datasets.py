"""A dataset that uses CUDA. It lives in a module, so that a spawned process can load it."""

from torch.utils.data import Dataset


class OnGpu(Dataset):
    """Doubles each value on a GPU, and gives the result on the device that is named."""

    def __init__(self, values, device):
        self.values, self.device = values, device

    def __len__(self):
        return len(self.values)

    def __getitem__(self, index):
        return (self.values[index].cuda() * 2).to(self.device)
