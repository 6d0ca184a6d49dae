"""The named data sets. Nothing here imports torch, NumPy or scikit-learn."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

IDX_FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)


@dataclass(frozen=True)
class Source:
    """A published data set: how its files are laid out, and where they come from."""

    name: str
    layout: Literal["digits", "idx", "cifar", "folders"]
    side: int  # of its square images
    counts: tuple[int, int, int]  # classes, training and test images
    mirror: bool = True  # whether an image keeps its class when flipped
    folder: str = ""  # where its files lie once downloaded and unpacked
    files: tuple[str, ...] = ()  # in that folder: any class names, the training images, the test's
    downloads: Mapping[str, str] = field(default_factory=dict)  # address: MD5
    classes: tuple[str, ...] = ()  # where the files do not name them
    paper_pools_test: bool = True  # whether the paper's Table 1 counts the test images too

    @property
    def channels(self) -> int:
        return 1 if self.layout in ("digits", "idx") else 3


def _idx_downloads(site: str, *checksums: str) -> dict[str, str]:
    return {f"{site}/{name}.gz": md5 for name, md5 in zip(IDX_FILES, checksums, strict=True)}


_DIGITS = tuple("0123456789")
_GARMENTS = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"
_TORONTO = "https://www.cs.toronto.edu/~kriz"
_STANFORD = "http://cs231n.stanford.edu"

SOURCES = {
    source.name: source
    for source in (
        Source("digits", "digits", 8, mirror=False, counts=(10, 1797, 0), classes=_DIGITS),
        Source(
            "mnist",
            "idx",
            28,
            mirror=False,
            counts=(10, 60_000, 10_000),
            folder="MNIST/raw",
            files=IDX_FILES,
            downloads=_idx_downloads(
                "https://ossci-datasets.s3.amazonaws.com/mnist",
                "f68b3c2dcbeaaa9fbdd348bbdeb94873",
                "d53e105ee54ea40749a09fcbcd1e9432",
                "9fb629c4189551a2d022fa330f9573f3",
                "ec29112dd5afa0611ce80d1b7f02629c",
            ),
            classes=_DIGITS,
        ),
        Source(
            "fashion_mnist",
            "idx",
            28,
            counts=(10, 60_000, 10_000),
            folder="FashionMNIST/raw",
            files=IDX_FILES,
            downloads=_idx_downloads(
                "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
                "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
                "25c81989df183df01b3e8a0aad5dffbe",
                "bef4ecab320f06d8554ea6380940ec79",
                "bb300cfdad3c16e7a12a480ee83cd310",
            ),
            classes=tuple(_GARMENTS.split(",")),
        ),
        Source(
            "cifar10",
            "cifar",
            32,
            counts=(10, 50_000, 10_000),
            folder="cifar-10-batches-py",
            files=("batches.meta", *(f"data_batch_{n}" for n in "12345"), "test_batch"),
            downloads={f"{_TORONTO}/cifar-10-python.tar.gz": "c58f30108f718f92721af3b95e74349a"},
        ),
        Source(
            "cifar100",
            "cifar",
            32,
            counts=(100, 50_000, 10_000),
            folder="cifar-100-python",
            files=("meta", "train", "test"),
            downloads={f"{_TORONTO}/cifar-100-python.tar.gz": "eb9058c3a382ffc7106e4002c42a8d85"},
        ),
        Source(
            "tiny_imagenet",
            "folders",
            64,
            counts=(200, 100_000, 10_000),
            folder="tiny-imagenet-200",
            files=("train",),
            downloads={f"{_STANFORD}/tiny-imagenet-200.zip": "90528d7ca1a48142e341f4ef8d21d0de"},
            paper_pools_test=False,
        ),
    )
}
