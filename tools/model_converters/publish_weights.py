"""Convert a training checkpoint to a .safetensors file with only its weights and metadata."""

import argparse
import sys

from mmfsuav.errors import InputError
from mmfsuav.stack.checkpoints import load_checkpoint, save_weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('checkpoint')
    parser.add_argument('out', help='a name that ends in .safetensors')
    parser.add_argument(
        '--card', default='', help='text to store: training data, license and recipe'
    )
    parser.add_argument('--half', action='store_true', help='store in 16 bits, at half the size')
    parser.add_argument('--score-thr', type=float, help='the default for `mmfsuav detect`')
    parser.add_argument('--mean-with', help='the checkpoint that this one was fine-tuned from')
    args = parser.parse_args()
    if not args.out.endswith('.safetensors'):
        parser.error(f'out must end in .safetensors; got {args.out!r}')

    try:
        checkpoint = load_checkpoint(args.checkpoint)
        initial_checkpoint = load_checkpoint(args.mean_with) if args.mean_with else {}
    except (InputError, FileNotFoundError) as error:
        sys.exit(f'error: {error}')
    meta = checkpoint.get('meta', {})
    published_meta = {
        key: meta[key] for key in ('dataset_meta', 'epoch', 'iter', 'seed') if key in meta
    }
    if args.score_thr is not None:
        published_meta['score_thr'] = args.score_thr
    tensors = checkpoint.get('state_dict', checkpoint)
    for name, initial_tensor in initial_checkpoint.get('state_dict', initial_checkpoint).items():
        if initial_tensor.is_floating_point():
            tensors[name] = (tensors[name] + initial_tensor) / 2
    if args.half:
        # Normalization layers stay in float32, because a variance may overflow float16.
        tensors = {
            name: tensor.half()
            if tensor.dim() > 1 and name.endswith(('weight', 'prior'))
            else tensor
            for name, tensor in tensors.items()
        }
    try:
        save_weights(args.out, tensors, dict(published_meta, card=args.card))
    except (InputError, OSError) as error:
        sys.exit(f'error: cannot write {args.out}: {error}')


if __name__ == '__main__':
    main()
