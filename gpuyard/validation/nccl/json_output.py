"""Turn what nccl-tests writes with `-J` into the lines that it prints, so that one reader judges both."""

from typing import Any


def lines_of_json(run: dict[str, Any]) -> list[str]:
    config = run["config"]
    step = f"{config['step_factor']}(factor)" if config.get("step_factor", 1) > 1 else f"{config['step_bytes']}(bytes)"
    lines = [
        f"# Collective test starting: {run['args'][0]}",
        f"# nThread maxBytes {config['maximum_bytes']} step: {step}",
    ]
    lines += [f"# Rank {device['rank']} on {device['hostname']} device" for device in config["devices"]]
    for row in run["results"]:
        halves = " ".join(_half(row[key]) for key in ("out_of_place", "in_place"))
        lines.append(f"{row['size']} {row['count']} {row['type']} {row['redop']} {row['root']} {halves}")
    if bounds := run.get("out_of_bounds"):
        lines.append(
            f"# Out of bounds values : {bounds['count']} {'OK' if bounds['okay'] in ('true', True) else 'FAILED'}"
        )
    if average := run.get("average_bus_bandwidth"):
        lines.append(f"# Avg bus bandwidth : {average['bandwidth']}")
    return lines + [f"Test NCCL failure: {error}" for error in run.get("errors", []) if error]


def _half(half: dict[str, Any]) -> str:
    wrong = "N/A" if half.get("nwrong") is None else f"{half['nwrong']:g}"
    return f"{half.get('time', half.get('cpu_time')):f} {half['alg_bw']:.2f} {half['bus_bw']:.2f} {wrong}"
