"""SST-2 with `transformers.Trainer`, as a plain script. Its arguments are the data's folder and a run's settings."""

import json
import sys
from pathlib import Path
from time import perf_counter

import pandas as pd
import transformers


def with_trainer(folder: Path, settings: dict) -> dict[str, float]:
    """It validates and saves after each pass, and tests its best weights, as a run does."""
    transformers.set_seed(0)
    name = settings["model.network.pretrained"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def read(file: str) -> list[dict]:
        table = pd.read_csv(folder / file, sep="\t", quoting=3)
        encoded = tokenizer(list(table.sentence), truncation=True, max_length=settings["data.seq_len"])
        return [{"input_ids": ids, "label": label} for ids, label in zip(encoded.input_ids, table.label, strict=True)]

    train, val, test = map(read, ("train.tsv", "dev.tsv", "test.tsv"))
    arguments = transformers.TrainingArguments(
        "trainer",
        use_cpu=True,
        bf16=settings["trainer.precision"] == "bf16-mixed",
        per_device_train_batch_size=settings["data.batch_size"],
        per_device_eval_batch_size=settings["data.batch_size"],
        num_train_epochs=settings["trainer.max_epochs"],
        learning_rate=settings["model.optimizer.lr"],
        weight_decay=settings["model.optimizer.weight_decay"],
        warmup_steps=settings["model.schedule.warmup"],
        max_grad_norm=settings["trainer.gradient_clip_val"],
        optim="adamw_torch_fused",
        eval_strategy="epoch",
        save_strategy="epoch",
        load_best_model_at_end=True,
        metric_for_best_model="accuracy",
        report_to="none",
        disable_tqdm=True,
    )
    rate = settings["model.network.dropout"]
    dropout = {} if rate is None else {"hidden_dropout_prob": rate, "attention_probs_dropout_prob": rate}
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name, **dropout)
    for frozen in settings["frozen"]:
        model.get_parameter(frozen).requires_grad_(False)
    trainer = transformers.Trainer(
        model,
        arguments,
        transformers.DataCollatorWithPadding(tokenizer),
        train,
        val,
        compute_metrics=lambda made: {"accuracy": (made.predictions.argmax(1) == made.label_ids).mean()},
    )
    trainer.train()
    trained = perf_counter()
    return {"accuracy": trainer.evaluate(test)["eval_accuracy"], "test_seconds": perf_counter() - trained}


if __name__ == "__main__":
    print(json.dumps(with_trainer(Path(sys.argv[1]), json.loads(sys.argv[2]))))
