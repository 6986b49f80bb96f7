"""Trains a small transformer to reverse digits, and prints its loss.

python examples/train.py --optimizer torch
python examples/train.py --optimizer opdoctor
DS_ACCELERATOR=cpu torchrun --nproc-per-node 2 examples/train.py --optimizer opdoctor --deepspeed
"""

from __future__ import annotations

import argparse
import os

import torch
from torch import nn

from opdoctor.optim import CPUAdamW

OPTIMIZERS = {"opdoctor": CPUAdamW, "torch": torch.optim.AdamW}
BATCH, LENGTH, WIDTH = 32, 6, 32
DEEPSPEED_CONFIG = {
    "train_batch_size": BATCH,
    "gradient_clipping": 0,
    "zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}},
    "zero_force_ds_cpu_optimizer": False,
    "zero_allow_untested_optimizer": True,
}


class Reverser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.digits, self.places = nn.Embedding(10, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, dropout=0, batch_first=True)
        self.guess = nn.Linear(WIDTH, 10)

    def forward(self, digits: torch.Tensor) -> torch.Tensor:
        scores = self.guess(self.layer(self.digits(digits) + self.places.weight))
        return nn.functional.cross_entropy(scores.flatten(0, 1), digits.flip(1).flatten())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--optimizer", choices=OPTIMIZERS, default="opdoctor")
    parser.add_argument("--deepspeed", action="store_true", help="ZeRO-2 with optimizer offload")
    options = parser.parse_args()
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))

    torch.manual_seed(0)
    model, batches = Reverser(), torch.randint(10, (151, BATCH, LENGTH))
    optimizer = OPTIMIZERS[options.optimizer](model.parameters(), lr=3e-3)
    engine = None
    if options.deepspeed:
        import deepspeed

        engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=DEEPSPEED_CONFIG)

    for batch in batches[1:].to(model.guess.weight.device):
        if engine:
            engine.backward(engine(batch[rank::ranks]))
            engine.step()
        else:
            optimizer.zero_grad()
            model(batch).backward()
            optimizer.step()
    if rank == 0:
        with torch.no_grad():
            print(f"loss on new digits: {model(batches[0].to(batch.device)).item():.6f}")


if __name__ == "__main__":
    main()
