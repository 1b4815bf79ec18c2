"""Turn what nccl-tests writes with `-J` into the lines that it prints, so that one reader judges both."""

from typing import Any

_MAX_GPUS = 128


def lines_of_json(run: dict[str, Any]) -> list[str]:
    config = run["config"]
    step = f"{config['step_factor']}(factor)" if config.get("step_factor", 1) > 1 else f"{config['step_bytes']}(bytes)"
    lines = [
        f"# Collective test starting: {run['args'][0]}",
        f"# nThread maxBytes {config['maximum_bytes']} step: {step}",
    ]
    # A process that drives several GPUs lists only its first rank.
    per_process = min(_MAX_GPUS, config.get("ngpus", 1) * config.get("nthreads", 1)) or 1
    for device in config["devices"]:
        ranks = range(device["rank"], device["rank"] + per_process) if device["rank"] % per_process == 0 else ()
        lines += [f"# Rank {rank} on {device['hostname']} device" for rank in ranks]
    for row in run["results"]:
        halves = " ".join(_half(row[key]) for key in ("out_of_place", "in_place"))
        lines.append(f"{row['size']} {row['count']} {row['type']} {row['redop']} {row['root']} {halves}")
    if bounds := run.get("out_of_bounds"):
        lines.append(
            f"# Out of bounds values : {bounds['count']} {'OK' if bounds['okay'] in ('true', True) else 'FAILED'}"
        )
    for spelling in ("bandwidth", "bandwidith"):  # The second is that of v2.17.3 to v2.17.8.
        if average := run.get(f"average_bus_{spelling}"):
            lines.append(f"# Avg bus bandwidth : {average[spelling]}")
    return lines + [f"Test NCCL failure: {error}" for error in run.get("errors", []) if error]


def _half(half: dict[str, Any]) -> str:
    wrong = "N/A" if half.get("nwrong") is None else f"{half['nwrong']:g}"
    return f"{half.get('time', half.get('cpu_time')):f} {half['alg_bw']:.2f} {half['bus_bw']:.2f} {wrong}"
