"""A plan in words."""

from gpuyard.training.forecast import Range
from gpuyard.training.plan import Plan
from gpuyard.training.search import MAX_NODES

_BAR = 40


def as_text(plan: Plan) -> str:
    facts, request = plan.as_json(), plan.request
    lines = [
        f"{request.model.name}: {request.model.parameters / 1e9:.3g}B parameters, sequences of {request.sequence:,}, "
        f"on {request.gpus} {request.gpu.name.upper()} GPUs",
        "",
        *(f"  {choice.replace('_', ' '):<24}{facts[choice]:<17}{why}" for choice, why in plan.reasons.items()),
        "",
    ]
    scale = _BAR / max(facts["usable_gib"], facts["memory_gib"])
    rows = {
        **facts["memory_parts_gib"],
        "estimate": facts["memory_gib"],
        "budget": facts["budget_gib"],
        "usable": facts["usable_gib"],
    }
    lines += [
        f"  {part.replace('_', ' '):<24}{gib:7.1f} GiB  {'#' * round(gib * scale)}".rstrip()
        for part, gib in rows.items()
    ]
    lines += ["", _conclusion(plan, facts["smallest_nodes"])]
    if forecast := plan.forecast:
        cost = f" and {_span(forecast.dollars, '$')} at EC2's on-demand list price" if forecast.dollars else ""
        lines.append(f"{facts['steps']:,} steps may take {_span(forecast.hours)} hours{cost}.")
        lines.append("That spans published runs, and is no promise. Time a short run to narrow it.")
    return "\n".join(lines)


def _conclusion(plan: Plan, smallest: int | None) -> str:
    if plan.fits:
        if plan.request.eager_loss:
            return "It fits, by estimate."
        return "It fits, by estimate, if your script compiles its loss. If it does not, plan again with --eager-loss."
    if smallest is None:
        return f"It does not fit, nor on any pool of up to {MAX_NODES} nodes. Shorten the sequence, or pin less."
    return f"It does not fit. The smallest pool on which it does has {smallest} nodes."


def _span(values: Range, unit: str = "") -> str:
    """The range rounded to two significant figures, since the forecast is no more precise."""
    return " to ".join(f"{unit}{float(f'{value:.2g}'):,.10g}" for value in values)
