"""Trains a small network with Lightning, and saves what it saw to FOLDER/RANK.pt."""

import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

folder = Path(sys.argv[1])
seen = {"losses": []}


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(29, 101, bias=False), nn.BatchNorm1d(101), nn.Tanh(), nn.Linear(101, 43), nn.Linear(43, 1)
        )

    def training_step(self, batch, number):
        loss = nn.functional.mse_loss(self.layers(batch[0]), batch[1])
        self.log("loss", loss, sync_dist=True)
        seen["losses"].append(loss.item())
        return loss

    validation_step = training_step

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=0.01)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    def on_train_end(self):
        if "--report" in sys.argv:
            import sennit

            seen["report"] = sennit.report(self.trainer.strategy.model)


lightning.seed_everything(1)
model = Model()
data = DataLoader(TensorDataset(torch.randn(120, 29), torch.randn(120, 1)), batch_size=5)
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=2,
    strategy="ddp",
    precision="64-true",
    max_epochs=2,
    accumulate_grad_batches=2,
    gradient_clip_val=0.3,
    limit_val_batches=2,
    callbacks=ModelCheckpoint(folder, "saved", every_n_train_steps=9),
    logger=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(model, data, data)

saved = torch.load(folder / "saved.ckpt")
seen |= {"saved weights": saved["state_dict"], "saved optimizer": saved["optimizer_states"]}
seen |= {"weights": model.state_dict(), "optimizer": trainer.optimizers[0].state_dict()}
torch.save(seen, folder / f"{trainer.global_rank}.pt")
