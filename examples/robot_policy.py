"""A robot's policy, on windows of two cameras and their actions.

    python -m examples.robot_policy
    torchrun --nproc-per-node 2 -m examples.robot_policy

An episode is stored once, as two videos and an array. parts() makes a sample of every window, and
one read of an episode serves them all. The made-up arm follows a light that the cameras see.
"""

import io

import av
import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

import wdsload
from examples import train_loop

WINDOW, FRAME_RATE = 4, 10
CAMERAS = {"top.mp4": (48, 64), "wrist.mp4": (32, 32)}  # height and width


def video_of(frames):
    file = io.BytesIO()
    with av.open(file, "w", "mp4") as container:
        # A window is decoded from the keyframe before it, so keep keyframes close.
        stream = container.add_stream("libx264", FRAME_RATE, options={"g": "8"})
        stream.height, stream.width = frames.shape[1:3]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    return file.getvalue()


def made_up_episodes(count):
    """Each camera's brightness gives one of the action's two numbers."""
    rng = np.random.default_rng(0)
    for number in range(count):
        actions = rng.uniform(0, 1, (rng.integers(12, 24), len(CAMERAS))).astype(np.float32)
        episode = {"__key__": f"episode{number}", "action.npy": actions}
        for (name, size), levels in zip(CAMERAS.items(), actions.T, strict=True):
            frames = [np.full((*size, 3), 255 * level, np.uint8) for level in levels]
            episode[name] = video_of(np.stack(frames))
        yield episode


def make_loader(data, batch_size):
    windows = wdsload.Dataset(data).parts([*CAMERAS, "action.npy"], WINDOW, step=1, last="drop")
    return wdsload.Loader(windows.shuffle().decode("video"), batch_size)


def loss_of(net, batch):
    # A camera gives batch x time x colour x height x width, and the actions are batch x time x 2.
    colours = [batch[name].float().mean((3, 4)) / 255 - 0.5 for name in CAMERAS]
    return F.mse_loss(net(torch.cat(colours, 2)), batch["action.npy"])


def main(argv=None):
    parser = train_loop.parser("robot_policy")
    parser.add_argument("--batch-size", type=int, default=8, help="windows on each rank")
    args = parser.parse_args(argv)
    data = train_loop.pack_once(made_up_episodes(8), args.out / "data")
    torch.manual_seed(0)
    net = nn.Linear(3 * len(CAMERAS), 2)
    return train_loop.train(net, make_loader(data, args.batch_size), loss_of, args, lr=0.05)


if __name__ == "__main__":
    main()
