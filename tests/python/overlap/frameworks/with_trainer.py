"""Trains a tiny GPT-2 with Hugging Face's Trainer, and saves what it saw to FOLDER/RANK.pt."""

import sys
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

folder = Path(sys.argv[1])
set_seed(1)
config = GPT2Config(vocab_size=47, n_positions=11, n_embd=34, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
model = GPT2LMHeadModel(config).double()
data = [{"input_ids": words, "labels": words} for words in torch.randint(47, (96, 11))]
arguments = TrainingArguments(
    output_dir=folder / "output",
    use_cpu=True,
    ddp_backend="gloo",
    max_steps=12,
    per_device_train_batch_size=2,
    gradient_accumulation_steps=2,
    learning_rate=0.01,
    warmup_steps=2,
    weight_decay=0.1,
    logging_steps=1,
    eval_strategy="steps",
    eval_steps=7,
    save_steps=9,
    report_to=[],
    disable_tqdm=True,
)
trainer = Trainer(model, arguments, train_dataset=data, eval_dataset=data[:16])
trainer.train()

figures = ("loss", "grad_norm", "learning_rate", "eval_loss")
seen = {
    "log": [{name: entry[name] for name in figures if name in entry} for entry in trainer.state.log_history],
    "weights": model.state_dict(),
    "optimizer": trainer.optimizer.state_dict(),
}
if arguments.process_index == 0:
    checkpoint = folder / "output" / "checkpoint-9"
    seen["saved weights"] = GPT2LMHeadModel.from_pretrained(checkpoint).state_dict()
    seen["saved optimizer"] = torch.load(checkpoint / "optimizer.pt")
if "--report" in sys.argv:
    import sennit

    seen["report"] = sennit.report(trainer.model_wrapped)
torch.save(seen, folder / f"{arguments.process_index}.pt")
