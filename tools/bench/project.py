#!/usr/bin/env python3
"""Projects step time to 512 ranks, at a fixed batch a rank. docs/performance.md has the model."""

import argparse
import math

RANK_COUNTS = (2, 8, 32, 128, 512)


def all_reduce_ms(flags: argparse.Namespace, megabytes: float, buckets: int, ranks: int) -> float:
    hops = 2 * (math.ceil(math.log2(ranks)) if flags.tree else ranks - 1)
    transfer = 2 * (ranks - 1) / ranks * megabytes * 8 / flags.gbit
    return float(transfer + buckets * hops * flags.latency_us / 1000)


def sharded_step_ms(flags: argparse.Namespace, ranks: int) -> float:
    """Forward runs beside one gather, and backward beside another and the reduce-scatter."""
    sharers = min(flags.shard_within or ranks, ranks)
    gbit = flags.node_gbit if flags.shard_within else flags.gbit
    gather = (sharers - 1) / sharers * flags.gradient_mb * 8 / gbit
    gather += flags.tensors * (sharers - 1) * flags.latency_us / 1000
    between_groups = all_reduce_ms(flags, flags.gradient_mb / sharers, 1, ranks // sharers)
    return float(max(flags.compute_ms, 3 * gather) + between_groups)


def step_ms(flags: argparse.Namespace, ranks: int) -> float:
    if flags.shard_model:
        return sharded_step_ms(flags, ranks)
    backward = 2 / 3 * flags.compute_ms
    whole = all_reduce_ms(flags, flags.gradient_mb, flags.buckets, ranks)
    last = all_reduce_ms(flags, flags.last_bucket_mb, 1, ranks)
    return float(flags.compute_ms + max(whole - backward, last))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compute-ms", type=float, required=True, help="a step on one rank")
    parser.add_argument("--gradient-mb", type=float, required=True, help="4 bytes a parameter")
    parser.add_argument("--last-bucket-mb", type=float, default=0, help="the first layers")
    parser.add_argument("--buckets", type=int, default=16)
    parser.add_argument(
        "--gbit", type=float, required=True, help="each rank's share of the network"
    )
    parser.add_argument("--latency-us", type=float, default=10, help="of one hop")
    parser.add_argument("--tree", action="store_true", help="NCCL's tree instead of a ring")
    parser.add_argument("--shard-model", action="store_true")
    parser.add_argument("--tensors", type=int, default=0, help="that --shard-model divides")
    parser.add_argument("--shard-within", type=int, default=0, help="the ranks of a node")
    parser.add_argument("--node-gbit", type=float, default=2400, help="a rank's, within a node")
    flags = parser.parse_args()
    for ranks in RANK_COUNTS:
        time = step_ms(flags, ranks)
        print(f"{ranks:4} ranks: {time:.0f} ms a step, {flags.compute_ms / time:.0%} efficient")


if __name__ == "__main__":
    main()
