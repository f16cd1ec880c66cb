"""Building a classifier from the flags: its config, its tokenizer and its weights."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer, BertConfig

import lmtools.models  # noqa: F401  (registers our models with the Auto classes)
from lmtools.console import notice
from lmtools.data.cache import Writer, cached
from lmtools.data.tokenizers import kmer_tokenizer, load_tokenizer, train_bpe
from lmtools.dna import cnn
from lmtools.dna.args import ModelArgs
from lmtools.dna.bert import FastBertForSequenceClassification, GenaConfig, GenaForSequenceClassification
from lmtools.dna.classifier import Classifier, output_layer
from lmtools.dna.data import Data, Split
from lmtools.dna.encoding import BaseEncoder, Encoder
from lmtools.dna.labels import Labels
from lmtools.dna.sequences import BASES
from lmtools.dna.sources import BUILT_IN, ModelSource, find_model
from lmtools.errors import UsageError, first_line, listed
from lmtools.files import value_digest
from lmtools.lazy import import_extra
from lmtools.weights import best_device, load_weights, quiet_transformers, read_checkpoint

DEEPSEA_POS_WEIGHT = 8.0
_DEFAULT_VOCABULARY = 4096
_BPE_BASES = 10_000_000
_BPE_PIECE = 1000  # training slows down sharply with the length of a text
_PROBLEM_TYPES = {
    "binary": "multi_label_classification",
    "class": "single_label_classification",
    "regression": "regression",
}


def load_classifier(
    args: ModelArgs, data: Data, *, trust_remote_code: bool = False, trained: bool = False
) -> Classifier:
    """The model that the flags name, with a head for the data's labels. `trained` forbids any random weight."""
    source = find_model(args)
    saved = {} if args.new_head else source.saved
    pos_weight = args.pos_weight or saved.get("pos_weight") or (DEEPSEA_POS_WEIGHT if data.labels.is_deepsea else 1.0)
    if pos_weight != 1 and (data.labels.kind == "regression" or len(data.labels.classes) > 2):
        raise UsageError(f"--pos_weight is for 0/1 labels or two classes, but the data has {data.labels.describe()}.")
    model, encoder, fresh = _build(source, args, data.labels, data.first, trust_remote_code)
    if trained and fresh:
        raise UsageError(f"--model {args.model} is not trained for these labels. Name a trained model or a run folder.")
    if fresh and (source.pretrained or source.checkpoint):
        notice(f"these weights of {args.model} start afresh: {listed(sorted(fresh))}.")

    classifier = Classifier(
        model=model,
        encoder=encoder,
        labels=data.labels,
        pos_weight=pos_weight,
        average_strands=saved.get("average_strands", False) if args.average_strands is None else args.average_strands,
        window=int(np.median(data.first.lengths)),
        fingerprint=value_digest([source.identity, encoder.fingerprint]),
    )
    if args.lora_rank or args.freeze_encoder:
        _freeze(classifier, args, source)
    return classifier


def load_trained(model: str | Path, revision: str | None = None, trust_remote_code: bool = False) -> Classifier:
    """A classifier that the recipe saved, ready to predict, on a GPU if there is one."""
    args = ModelArgs(model=str(model), revision=revision)
    source = find_model(args)
    if not source.saved:
        raise UsageError(f"{model} was not saved by the deepsea recipe. Give it to that as --model, to fine-tune it.")
    labels = Labels(**source.saved["labels"])
    network, encoder, fresh = _build(source, args, labels, None, trust_remote_code)
    if fresh:
        raise UsageError(f"the weights of {model} lack {listed(sorted(fresh))}.")
    network.to(best_device()).eval()
    settings = {name: source.saved[name] for name in ("pos_weight", "average_strands", "window")}
    return Classifier(model=network, encoder=encoder, labels=labels, **settings)


def _build(
    source: ModelSource, args: ModelArgs, labels: Labels, train: Split | None, trust_remote_code: bool
) -> tuple[Any, Encoder, set[str]]:
    """The model, its encoder, and the names of its weights that are random."""
    config, model_class = _make_config(source, args, trust_remote_code)
    config.id2label = dict(enumerate(labels.outputs))
    config.label2id = {name: index for index, name in config.id2label.items()}
    config.problem_type = _PROBLEM_TYPES[labels.kind]
    is_cnn = isinstance(config, cnn.MotifCnnConfig | cnn.DeepSeaCnnConfig)
    encoder = (
        _base_encoder(config, source, args)
        if is_cnn
        else _token_encoder(config, source, args, train, trust_remote_code)
    )

    encoder.counts_tokens = issubclass(model_class, FastBertForSequenceClassification)

    remote = {"trust_remote_code": trust_remote_code} if model_class is AutoModelForSequenceClassification else {}
    options: dict[str, Any]
    if source.pretrained:
        name, options = source.pretrained, remote | {"revision": args.revision}
    else:
        try:
            model = model_class.from_config(config, dtype=torch.float32, **remote) if remote else model_class(config)
        except (ValueError, RuntimeError, KeyError) as error:
            raise UsageError(f"cannot build a sequence classifier from {source.name}: {first_line(error)}.") from None
        if not source.checkpoint:
            return model, encoder, set(model.state_dict())
        content = read_checkpoint(source.checkpoint)
        weights = {
            key.removeprefix("module."): value for key, value in content.get("model_state_dict", content).items()
        }
        model_class, name, options = type(model), None, {"state_dict": weights}
    model, missing, misshapen = load_weights(model_class, name, source.name, config=config, **options)

    head = output_layer(model)
    head_names = {name for name, value in model.named_parameters() if any(value is own for own in head.parameters())}
    if misshapen - (head_names if args.new_head else set()):
        raise UsageError(
            f"{source.name} was trained for other labels: {listed(sorted(misshapen))} does not fit the data's "
            f"{len(labels.outputs)} outputs. To replace that layer, add --new_head."
        )
    if args.new_head:
        nn.init.normal_(head.weight, std=0.02)
        if head.bias is not None:
            nn.init.zeros_(head.bias)
    return model, encoder, missing | (head_names if args.new_head else set())


def _make_config(source: ModelSource, args: ModelArgs, trust_remote_code: bool) -> tuple[Any, Any]:
    fields = {key: value for key, value in source.config.items() if key not in ("num_labels", "id2label", "label2id")}
    model_type = fields.pop("model_type", "bert")
    is_gena = model_type == GenaConfig.model_type or (
        model_type == "bert" and (fields.get("pre_layer_norm") or fields.get("last_layer_norm"))
    )
    try:
        if fields.get("auto_map") and trust_remote_code and not is_gena:
            name = args.model_config or source.pretrained or source.name
            config = AutoConfig.from_pretrained(name, revision=args.revision, trust_remote_code=True)
            return config, AutoModelForSequenceClassification
        fields.pop("auto_map", None)
        if not is_gena and model_type != "bert":
            return AutoConfig.for_model(model_type, **fields), AutoModelForSequenceClassification
        _refuse_other_berts(source, fields)
        if is_gena:
            fields.setdefault("last_layer_norm", fields.get("pre_layer_norm", True))
            fields.setdefault("pre_layer_norm", model_type != "bert")
            return GenaConfig(**fields), GenaForSequenceClassification
        stock = args.no_fast_path or fields.get("is_decoder")
        return BertConfig(**fields), AutoModelForSequenceClassification if stock else FastBertForSequenceClassification
    except UsageError:
        raise
    except Exception as error:  # configs are checked by classes with errors of their own
        hint = " It brings its own code, which needs --trust_remote_code." if "auto_map" in source.config else ""
        raise UsageError(f"cannot use the config of {source.name}: {first_line(error)[:200]}.{hint}") from None


def _refuse_other_berts(source: ModelSource, fields: dict[str, Any]) -> None:
    positions = fields.get("position_embedding_type", "absolute")
    if fields.get("sparse_config_cls") or positions != "absolute":
        feature = "sparse attention" if fields.get("sparse_config_cls") else f"{positions} positions"
        raise UsageError(
            f"{source.name} uses {feature}, which lmtools does not have. "
            "Use a dense model, such as AIRI-Institute/gena-lm-bert-base-t2t."
        )
    if fields.get("hidden_size", 768) % fields.get("num_attention_heads", 12):
        raise UsageError(f"in the config of {source.name}, num_attention_heads must divide hidden_size.")


def _base_encoder(config: Any, source: ModelSource, args: ModelArgs) -> Encoder:
    fixed = getattr(config, "window", None)
    if args.tokenizer not in (None, "alphabet"):
        raise UsageError(
            f"--model {args.model} reads single bases. --tokenizer is for transformers, such as --model bert."
        )
    if fixed and args.max_length not in (None, fixed):
        raise UsageError(f"--model {args.model} reads exactly {fixed:,} bases. Leave out --max_length.")
    max_length = fixed or args.max_length or source.saved.get("max_length")
    return BaseEncoder(kmer_tokenizer(cnn.ALPHABET, add_ends=False), max_length, is_fixed=bool(fixed))


def _token_encoder(
    config: Any, source: ModelSource, args: ModelArgs, train: Split | None, trust_remote_code: bool
) -> Encoder:
    has_weights = bool(source.pretrained or source.checkpoint)
    name = args.tokenizer or source.pretrained
    if not name and has_weights:
        raise UsageError(f"{source.name} brings no tokenizer. Name the one that it was trained with, with --tokenizer.")
    name = name or f"bpe:{min(_DEFAULT_VOCABULARY, config.vocab_size)}"
    if made := re.fullmatch(r"alphabet|kmer:([1-8])|bpe:(\d\d+)", name):
        if made[2] and has_weights:
            raise UsageError(f"--tokenizer {name} would make up new tokens, but {source.name} was trained on its own.")
        tokenizer = _trained_bpe(train, int(made[2])) if made[2] and train else kmer_tokenizer(BASES, int(made[1] or 1))
    elif name.startswith(("kmer", "bpe")) and not Path(name).exists():
        raise UsageError(f"--tokenizer {name}: write kmer:K with K from 1 to 8, or bpe:SIZE with a size of 10 or more.")
    else:
        revision = None if args.tokenizer else args.revision
        tokenizer = load_tokenizer(name, revision=revision, trust_remote_code=trust_remote_code)

    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
    if source.name in BUILT_IN or (made and not has_weights):
        config.vocab_size = len(tokenizer)
    if len(tokenizer) > config.vocab_size:
        raise UsageError(
            f"the tokenizer {name} has {len(tokenizer):,} tokens, but {source.name} has room for {config.vocab_size:,}."
        )
    if not has_weights or config.pad_token_id is None:
        config.pad_token_id = tokenizer.pad_token_id

    limit = getattr(config, "max_position_embeddings", None)
    if limit and re.search("roberta|esm|camembert", config.model_type):  # these count positions on from the pad id
        limit -= config.pad_token_id + 1
    if limit and (args.max_length or 0) > limit:
        raise UsageError(f"--max_length is {args.max_length:,}, but {source.name} has positions for {limit:,} tokens.")
    return Encoder(tokenizer, args.max_length or source.saved.get("max_length") or limit)


def _trained_bpe(train: Split, size: int) -> Any:
    chosen = train.sample(max(1, _BPE_BASES // int(train.lengths.mean())))

    def build(writer: Writer) -> dict[str, int]:
        pieces = (
            s[at : at + _BPE_PIECE].decode() for s in train.sequences(chosen) for at in range(0, len(s), _BPE_PIECE)
        )
        train_bpe(pieces, BASES, size).save_pretrained(writer.folder)
        return {}

    key = [train.entry.digest("bases", "bases.ends"), train.rows[chosen], size]
    with quiet_transformers():
        return AutoTokenizer.from_pretrained(cached("dna-bpe", key, build).folder)


def _freeze(classifier: Classifier, args: ModelArgs, source: ModelSource) -> None:
    if args.lora_rank and args.freeze_encoder:
        raise UsageError("--lora_rank already freezes the encoder's own weights. Leave out --freeze_encoder.")
    if not (source.pretrained or source.checkpoint):
        notice(f"--model {args.model} has random weights, which are now frozen. Did you mean a pretrained model?")
    model = classifier.model
    body = {name: part for name, part in model.named_modules() if name.startswith(f"{model.base_model_prefix}.")}
    body = {name: part for name, part in body.items() if "pooler" not in name}
    frozen = {parameter for part in body.values() for parameter in part.parameters(recurse=False)}
    head = [parameter for parameter in model.parameters() if parameter not in frozen]
    model.requires_grad_(False)
    if args.lora_rank:
        peft = import_extra("peft", extra="lora", needed_for="--lora_rank")
        targets = [name for name, part in body.items() if type(part).__name__ in ("Linear", "Conv1D")]
        settings = peft.LoraConfig(r=args.lora_rank, lora_alpha=2 * args.lora_rank, target_modules=targets)
        classifier.adapters = peft.get_peft_model(model, settings)
    for parameter in head:
        parameter.requires_grad_(True)
