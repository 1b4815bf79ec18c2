import json
from dataclasses import replace

import pytest
from hypothesis import given, strategies as st

from gpuyard.clouds.hardware import GPUS
from gpuyard.training.models import MODELS, find_model
from gpuyard.training.plan import make_plan
from gpuyard.training.search import Request, smallest_pool
from tests.support import gpuyard, write_files

TINY = {
    "model_type": "mistral",
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 100,
    "vocab_size": 10,
}


def run(model, nodes=1, *flags, sequence="8k"):
    return gpuyard("plan", "--model", model, "--nodes", nodes, "--sequence", sequence, *flags)


def planned(*arguments, **options):
    return json.loads(run(*arguments, "--format=json", **options).stdout)


def test_llama_70b_is_refused_on_one_node_and_planned_on_two():
    one, two = run("llama3-70b", 1), run("llama3-70b", 2)
    assert (one.exit_code, two.exit_code) == (1, 0)
    assert "It does not fit. The smallest pool on which it does has 2 nodes." in one.stdout
    refused = planned("llama3-70b", 1)
    assert (refused["fits"], refused["smallest_nodes"]) == (False, 2)
    assert refused["memory_gib"] > refused["budget_gib"]


def test_a_long_sequence_is_split_only_when_it_must_be():
    compiled, eager = (planned("llama3-8b", 1, *flags, sequence="128k") for flags in ([], ["--eager-loss"]))
    assert (compiled["cp"], eager["cp"], compiled["fits"], eager["fits"]) == (1, 2, True, True)
    assert planned("llama3-70b", 16, sequence="1m")["fits"]


def test_pins_are_kept_and_said_to_be_pinned():
    pins = {"local_batch": 3, "checkpointing": "full", "precision": "bf16", "shard": 2, "tp": 2, "cp": 2}
    plan = planned("13b", 2, *(f"--{key.replace('_', '-')}={value}" for key, value in pins.items()))
    assert pins.items() <= plan.items()
    assert ({plan["reasons"][key] for key in pins}, plan["replicas"]) == ({"Pinned."}, 2)


def test_the_global_batch_is_met_or_the_nearest_is_named():
    assert planned("llama3-8b", 3, "--global-batch=240")["global_batch"] == 240
    uneven = planned("llama3-8b", 3, "--global-batch=250")
    assert uneven["global_batch"] == 240
    assert "nearest to 250" in uneven["reasons"]["gradient_accumulation"]


def test_time_and_cost_are_ranges_at_the_list_price():
    forecast = planned("llama3-8b", 2, "--tokens=100b")["forecast"]
    assert forecast["hours"][0] < forecast["hours"][1]
    assert forecast["dollars"] == pytest.approx([hours * 2 * 113.93 for hours in forecast["hours"]], rel=1e-3)
    assert "no promise" in run("llama3-8b", 2, "--tokens=100b").stdout


@given(
    st.sampled_from(list(MODELS.values())),
    st.sampled_from(list(GPUS.values())),
    st.integers(1, 40),
    st.sampled_from([1000, 4097, 8192, 2**17, 2**19]),
)
def test_a_plan_uses_every_gpu_and_its_advice_holds(model, gpu, nodes, sequence):
    request = Request(model, gpu, nodes, sequence)
    plan = make_plan(request)
    assert plan.settings["replicas"] * plan.layout.shard * plan.layout.tp * plan.layout.cp == nodes * gpu.per_node
    if plan.fits:
        assert plan.as_json()["memory_gib"] < gpu.usable_gib
    elif smallest := smallest_pool(request):
        assert make_plan(replace(request, nodes=smallest)).fits
        assert smallest == 1 or not make_plan(replace(request, nodes=smallest - 1)).fits


@pytest.mark.parametrize(("size", "parameters"), [("500M", 5e8), ("1b", 1e9), (" 13B", 13e9), ("1.5t", 1.5e12)])
def test_a_size_gives_a_model_of_about_that_size(size, parameters):
    assert find_model(size).parameters == pytest.approx(parameters, rel=0.03)


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("meta-llama/Llama-3.1-8B-Instruct", "llama3-8b"),
        ("meta-llama/Meta-Llama-3-70B", "llama3-70b"),
        ("Llama-3.3-70B-Instruct", "llama3-70b"),
        ("unsloth/Llama-3.2-1B", "llama3.2-1b"),
        ("llama3_1:405b", "llama3.1-405b"),
    ],
)
def test_hub_spellings_name_the_same_model(given, name):
    assert find_model(given) == MODELS[name]


def test_gemma_3_ties_its_embeddings_without_saying_so(tmp_path):
    shape = {"hidden_size": 1152, "num_hidden_layers": 26, "num_key_value_heads": 1, "intermediate_size": 6912}
    write_files(
        tmp_path, {"config.json": json.dumps(TINY | shape | {"model_type": "gemma3_text", "vocab_size": 262144})}
    )
    assert planned(tmp_path, 1)["parameters"] == pytest.approx(1e9, rel=1e-3)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_file_gives_the_exact_count(tmp_path, encoding):
    write_files(tmp_path, {"config.json": json.dumps(TINY).encode(encoding)})
    layer = 2 * 64 * 64 + 2 * 64 * 32 + 3 * 64 * 100 + 2 * 64
    plan = planned(tmp_path, 1)
    assert (plan["parameters"], plan["precision"]) == (2 * layer + 2 * 10 * 64 + 64, "bf16")


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"num_local_experts": 8}, "mixture-of-experts"),
        ({"text_config": {"n_routed_experts": 64}}, "mixture-of-experts"),
        ({"model_type": "mamba"}, "'mamba'"),
        ({"model_type": "new", "hidden_act": "relu2"}, "no gated feed-forward"),
        ({"model_type": "new", "hidden_act": "silu", "kv_lora_rank": 512}, "latent attention"),
        ({"model_type": "new", "hidden_act": "silu", "mamba_d_state": 16}, "state-space"),
        ({"model_type": "new", "hidden_act": "silu", "layer_types": ["linear_attention"]}, "not attention"),
        ({"mm_vision_tower": "clip"}, "multimodal"),
        ({"num_key_value_heads_per_layer": [1, 2]}, "different shapes"),
        ({"peft_type": "LORA"}, "adapter"),
        ({"vision_config": {"depth": 2}}, "multimodal"),
        ({"vocab_size": None}, "vocab_size is missing"),
        ({"hidden_size": -1}, "hidden_size is not a positive"),
    ],
)
def test_a_config_outside_the_model_is_refused_by_name(tmp_path, edit, cause):
    done = run(write_files(tmp_path, {"config.json": json.dumps(TINY | edit)}) / "config.json")
    assert (done.exit_code, done.stdout) == (2, "")
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["mixtral-8x7b"], "mixture-of-experts"),
        (["lama3-8b"], "Did you mean 'llama3-8b'"),
        (["meta-llama/Llama-3.1-405B-FP8"], "is unknown"),
        (["meta-llama/Llama-3.2-11B-Vision"], "is unknown"),
        (["8b", 1, "--restarts=0", "--env=A=1"], "--env, --restarts: no effect without --emit"),
        (["absent.json"], "cannot be read"),
        (["8b", 1, "--tp=16"], "stays inside a node"),
        (["8b", 1, "--shard=3"], "does not divide the 8 GPUs"),
        (["8b", 1, "--gpu=h100", "--precision=mxfp8"], "needs Blackwell"),
        (["8b", 1, "--tokens=lots"], "--tokens"),
        (["8b", 1, "--image=mine"], "no effect without --emit"),
        (["8b", 1, "--emit=job", "--spot"], "no effect with --emit job"),
        (["8b", 1, "--emit=job", "python3", "train.py"], "leave out python3"),
        (["8b", 1, "--emit=job", "--name=My Run"], "--name"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause):
    done = run(*arguments)
    assert (done.exit_code, done.stdout) == (2, "")
    assert cause in done.stderr


def test_an_unknown_type_is_planned_by_its_fields_and_says_what_was_assumed(tmp_path):
    config = TINY | {"model_type": "new", "hidden_act": "silu", "tie_word_embeddings": False}
    known = planned(write_files(tmp_path, {"config.json": json.dumps(TINY)}), 1)["parameters"]
    done = run(write_files(tmp_path, {"config.json": json.dumps(config)}), 1, "--format=json")
    assert (json.loads(done.stdout)["parameters"], "untied embeddings" in done.stderr) == (known, True)


def test_the_batch_is_given_in_its_real_tokens():
    plan = planned("llama3-8b", 3)
    assert "384 sequences" in plan["reasons"]["gradient_accumulation"]
    assert "3.1M tokens" in plan["reasons"]["gradient_accumulation"]
