"""open_clip's own training script, with wdsload in place of its webdataset pipeline.

    torchrun --nproc-per-node 8 -m examples.with_open_clip --dataset-type webdataset \
        --train-data data/train --val-data data/val --model ViT-B-32

It takes the options of `open_clip_train.main`. The samples have an image and a `txt`.
"""

import sys
from unittest.mock import patch

from open_clip_train import data, main

import wdsload


def get_wds_dataset(args, preprocess, is_train, epoch=0, tokenizer=None, **_):
    if is_train:
        options = {"seed": args.seed, "epoch_size": args.train_num_samples}
        dataset = wdsload.Dataset(args.train_data, **options).shuffle()
    else:  # open_clip validates on its first rank alone
        dataset = wdsload.Dataset(args.val_data, rank=0, world_size=1)
    dataset = dataset.transform("jpg;png;jpeg;webp", preprocess).decode(only="txt")
    dataset = dataset.rename(image="jpg;png;jpeg;webp", text="txt", keep=False)
    batches = dataset.batched(args.batch_size, drop_last=is_train).map_dict(text=tokenizer)
    loader = wdsload.Loader(batches, device=args.device)
    loader.set_epoch(epoch)  # after --resume; each loop then moves on by itself
    return data.DataInfo(loader)


def train(argv):
    with patch.object(data, "get_wds_dataset", get_wds_dataset):
        main.main(argv)


if __name__ == "__main__":
    train(sys.argv[1:])
