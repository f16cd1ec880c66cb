"""Predict labels from DNA: DeepSEA's 919 chromatin features, or your own 0/1 labels, classes or measurements.

accelerate launch recipes/deepsea.py                      # a simulated example
accelerate launch recipes/deepsea.py --data my_folder     # train, valid and test tables
accelerate launch recipes/deepsea.py --genome hg19.fa --peaks ctcf.bed rad21.bed
accelerate launch recipes/deepsea.py --data deepsea_train --model AIRI-Institute/gena-lm-bert-base-t2t
"""

from dataclasses import dataclass
from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn

from lmtools import Batch, Output, Run, State, Task, Term, TrainArgs, dna, flag, make_optimizer, parse

# For the small CNN; `dna.defaults` turns them down for other models.
DEFAULTS = TrainArgs(
    batch_size=64, lr=5e-3, weight_decay=0.05, lr_scheduler="cosine", warmup_steps=100, ema_decay=0.995
)


@dataclass(kw_only=True)
class Args:
    """Augmentation."""

    augment_strands: bool = flag("Train on the reverse complement half of the time.", False)


def loss(logits: Tensor, targets: Tensor, classifier: dna.Classifier) -> Tensor:
    """The sum over the labels that are known; a missing one is NaN. `logits` is (sequences, outputs)."""
    known, targets = ~targets.isnan(), targets.nan_to_num()
    match classifier.labels.kind:
        case "binary":
            weight = logits.new_full((), classifier.pos_weight)
            losses = F.binary_cross_entropy_with_logits(logits, targets, pos_weight=weight, reduction="none")
        case "class":
            weights = classifier.class_weights(logits.device)
            losses = F.cross_entropy(logits, targets[:, 0].long(), weights, reduction="none")[:, None]
        case "regression":
            losses = (logits - targets).square()
    return (losses * known).sum()


def step(model: nn.Module, batch: Batch, state: State, classifier: dna.Classifier) -> Output:
    logits, targets = model(**batch["inputs"]).logits, batch["targets"]
    term = Term(loss(logits, targets, classifier), per="labels")
    return Output({"loss": term}, keep=classifier.rows_to_keep(logits, targets))


def main(argv: list[str] | None = None) -> None:
    data_args, model_args, args, training = parse(
        dna.DataArgs,
        dna.ModelArgs,
        Args,
        DEFAULTS,
        argv=argv,
        description=__doc__,
        presets=dna.PRESETS,
        defaults=dna.defaults,
        original=dna.GENA_FLAGS,
    )
    with Run("deepsea", training, data_args, model_args, args) as run:
        data = dna.load_data(data_args, dna.saved_labels(model_args))
        classifier = dna.load_classifier(
            model_args,
            data,
            trust_remote_code=training.trust_remote_code,
            trained=training.eval_only and not run.resumes,
        )
        batches = dna.make_batches(data, classifier, augment_strands=args.augment_strands)
        run.record_data(dna.check_data(data, classifier, batches))

        model = classifier.model
        task = Task(
            step=partial(step, classifier=classifier),
            metrics=partial(dna.metrics, classifier=classifier),
            maximize=dna.best_metric(data.labels),
            metric_inputs=partial(dna.metric_inputs, classifier=classifier),
            report=partial(dna.report_sections, classifier=classifier),
        )
        optimizer = make_optimizer(model, training)
        run.fit(model, task, batches.get("train"), batches.get("valid"), optimizer, export=classifier.save)

        for split in ("valid", "test"):
            if split in batches:
                run.evaluate(model, task, batches[split], split)
        run.baseline(lambda: dna.kmer_baseline(data, classifier, loss))


if __name__ == "__main__":
    main()
