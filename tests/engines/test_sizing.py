import re
from dataclasses import replace

import pytest

from support import miniatures
from weightsmith.base.devices import Device, parse_device
from weightsmith.base.errors import UserError
from weightsmith.engines.builders import BUILDERS
from weightsmith.engines.footprints import GgufShape, Limits, Room
from weightsmith.engines.shapes import model_shape
from weightsmith.engines.sizing import nominal_room, refuse_too_large, size_engine
from weightsmith.model.config import read_spec
from weightsmith.model.description import describe
from weightsmith.model.gguf.cache import SequenceMemory
from weightsmith.model.gguf.server_memory import ServerMemory
from weightsmith.model.notes import Notes
from weightsmith.records.engine_options import EngineOptions

NANO = parse_device("orin-nano-8gb-jp6.2")


def llama(hidden, inner, layers, heads):
    sizes = {"hidden_size": hidden, "intermediate_size": inner, "num_hidden_layers": layers, "vocab_size": 128256}
    sizes |= {"num_attention_heads": heads, "num_key_value_heads": 8, "head_dim": hidden // heads}
    return read_spec(miniatures.llama32().config | sizes, Notes())


ONE_B, THREE_B, SEVENTY_B = llama(2048, 8192, 16, 32), llama(3072, 8192, 28, 24), llama(8192, 28672, 80, 64)


def sized(spec, precision="fp16", device=NANO, builder="trtllm", **options):
    return size_engine(spec, BUILDERS[builder], precision, device, EngineOptions(**options))


def refusal(sizing, room):
    with pytest.raises(UserError) as error:
        refuse_too_large(sizing, room, NANO)
    return str(error.value)


@pytest.mark.parametrize(
    ("text", "device"),
    [
        ("orin-nx-16gb-jp6.2.1", Device("orin-nx-16gb", 87, 16, "6.2")),
        (" Thor-128GB-JP7.1", Device("thor-128gb", 110, 128, "7.1")),
        ("h100", Device("h100", 90, 80)),
        ("sm120-32gb", Device("sm120-32gb", 120, 32)),
    ],
)
def test_a_device_is_declared_by_name(text, device):
    assert parse_device(text) == device


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("orin-nano-8g-jp6.2", "Did you mean `orin-nano-8gb`?"),
        ("orin-nano-8gb", "orin-nano-8gb-jp6.2"),
        ("thor-128gb-jp6.2", "thor-128gb-jp7.0"),
        ("sm86-0gb", "like sm86-24gb"),
    ],
)
def test_a_wrong_device_gets_a_hint(text, hint):
    with pytest.raises(UserError, match=re.escape(hint)):
        parse_device(text)


@pytest.mark.parametrize(
    ("device", "limits"),
    [("orin-nano-8gb-jp6.2", (1, 2048, 1024)), ("orin-nx-16gb-jp6.2", (1, 4096, 2048)), ("h100", (4, 8192, 4096))],
)
def test_limits_follow_the_device(device, limits):
    assert sized(ONE_B, device=parse_device(device)).limits == Limits(*limits)


def test_the_portable_graph_has_no_tensor_that_tensorrt_10_3_cannot_hold():
    orin, roomy = parse_device("agx-orin-64gb-jp6.2"), Room(1e12)
    assert sized(ONE_B, device=parse_device("h100"), builder="tensorrt").limits == Limits(1, 8192, 4096)
    assert sized(ONE_B, device=orin, builder="tensorrt", batch=2).limits == Limits(2, 4096, 2048)
    chosen = sized(ONE_B, device=orin, builder="tensorrt", batch=2, context=8192)
    assert "2^31 elements" in refusal(chosen, roomy)
    refuse_too_large(chosen, roomy, parse_device("thor-128gb-jp7.2"))


def test_a_default_context_shrinks_to_fit_and_a_chosen_one_does_not():
    assert sized(ONE_B, "int4", memory_gb=2.9).limits.context < 2048
    assert sized(ONE_B, "int4", memory_gb=2.9, context=2048).limits.context == 2048


def test_what_a_refusal_proposes_does_fit():
    room = nominal_room(NANO, EngineOptions())
    assert "ask for engine-trtllm-int8" in refusal(sized(THREE_B), room)
    assert sized(THREE_B, "int8").fits(room)
    message = refusal(sized(ONE_B, context=65536), room)
    context, prompt = (int(re.search(rf"{name} to (\d+)", message)[1]) for name in ("context", "prompt"))
    assert sized(ONE_B, context=context, prompt=prompt).fits(room)
    assert not sized(ONE_B, context=2 * context).fits(room)
    assert "take a smaller model or a larger device" in refusal(sized(SEVENTY_B), room)


def test_where_no_engine_of_the_builder_fits_a_gguf_that_does_is_proposed():
    eight_b, room = llama(4096, 14336, 32, 32), nominal_room(NANO, EngineOptions())
    assert "ask for engine-llamacpp-q4_k_m" in refusal(sized(eight_b), Room(7e9))
    assert "ask for engine-llamacpp-q3_k_m" in refusal(sized(eight_b), room)
    assert sized(eight_b, "q3_k_m", builder="llamacpp").fits(room)


def test_a_gguf_is_sized_by_its_file_and_its_cache(normalize):
    checkpoint = normalize(miniatures.llama32())
    shape, spec = GgufShape.of_files(path := checkpoint.gguf("q8_0"), []), read_spec(checkpoint.json(), Notes())
    assert (shape.file_bytes, shape.context) == (path.stat().st_size, spec.context)
    assert shape.beside.sequence.bytes_a_token == 2 * 2 * spec.layers * spec.kv_heads * spec.head_dim
    large = GgufShape(NANO.usable_bytes - 0.8e9 - 1500e5, 8_000_000_000, ServerMemory(SequenceMemory(100_000)), 131072)
    assert sized(large, "q4_k_m", builder="llamacpp").limits.context == 1024


def test_by_default_llama_cpp_gets_no_context_in_which_it_would_misread_short_texts(normalize):
    shape = GgufShape.of_files(normalize(miniatures.phi3()).gguf("f16"), [])
    contexts = [sized(shape, "q8_0", builder="llamacpp", **asked).limits.context for asked in ({}, {"context": 1024})]
    assert contexts == [256, 1024]


def test_a_tensorrt_builds_estimate_grows_as_its_measured_peak_does():
    # SmolLM2-135M's int4 and fp32 engines, from docs/performance.md.
    measured = (2.45e9 - 1.07e9) / (551e6 - 129e6)
    half, full = (sized(ONE_B, precision, builder="tensorrt") for precision in ("fp16", "fp32"))
    # The engine holds the tied embedding a second time, as its head.
    weights = ONE_B.parameters + ONE_B.vocab_size * ONE_B.hidden_size
    assert full.build_bytes - half.build_bytes >= measured * 2 * weights


def test_swap_helps_a_build_but_not_an_engine():
    sizing, usable = sized(THREE_B, "int8"), NANO.usable_bytes
    assert "GB to build" in refusal(sizing, Room(usable, usable))
    assert "add a swap file" in refusal(sizing, Room(usable, usable))
    assert sizing.fits(Room(usable, usable + 16e9))
    assert "swap" not in refusal(sized(THREE_B), Room(usable, usable + 16e9))


@pytest.mark.parametrize("options", [{"context": 1 << 20}, {"context": 512, "prompt": 512}, {"prompt": 1 << 20}])
def test_limits_that_contradict_the_model_or_each_other_are_refused(options):
    with pytest.raises(UserError, match="Lower it"):
        sized(ONE_B, **options)


def test_a_board_is_taken_to_have_no_more_than_an_idle_one_shows():
    assert 5.4 < NANO.usable_bytes / 2**30 < 5.7


def test_a_tied_embedding_counts_twice_where_the_cpu_and_the_gpu_share_their_memory(normalize):
    def extra(**changes):
        shape = GgufShape.of_files(normalize(miniatures.llama32(**changes)).gguf("q8_0"), [])
        on_board, on_card = (sized(shape, "q8_0", each, "llamacpp", context=512) for each in (NANO, parse_device("l4")))
        return on_board.run_bytes - on_card.run_bytes

    config = miniatures.llama32().config
    assert extra() == config["vocab_size"] * config["hidden_size"] * 34 // 32
    assert extra(tie_word_embeddings=False) == 0


def sequence_memory(architecture, keys):
    keys = {"embedding_length": 2560, "attention.head_count": 16, "attention.key_length": 256, **keys}
    return SequenceMemory.of(
        {"general.architecture": architecture} | {f"{architecture}.{k}": v for k, v in keys.items()}
    )


def test_recurrent_states_and_sliding_windows_count_with_their_checkpoints():
    sizes = {"ssm.conv_kernel": 4, "ssm.inner_size": 4096, "ssm.state_size": 128, "ssm.group_count": 16}
    layers = {"block_count": 32, "attention.head_count_kv": 4}
    qwen3_5_4b = sequence_memory("qwen35", sizes | layers | {"full_attention_interval": 4})
    # With llama-server's own 32 checkpoints that is 1.7 GB.
    assert qwen3_5_4b.state_bytes == pytest.approx(52.7e6, rel=1e-3)
    assert qwen3_5_4b.bytes_for(4096) == 4096 * 8 * 4 * 512 * 2 + 3 * qwen3_5_4b.state_bytes
    gemma, phi = (sequence_memory(name, layers | {"attention.sliding_window": 1024}) for name in ("gemma3", "phi3"))
    sliding, a_layer = 27, phi.bytes_a_token // 32
    assert gemma.bytes_for(1024) == phi.bytes_for(1024) + 2 * 1024 * sliding * a_layer
    assert gemma.bytes_for(8192) == (8192 * (32 - sliding) + (1536 + 2 * 1024) * sliding) * a_layer


def test_where_other_programs_hold_the_memory_the_refusal_says_so():
    assert "close other programs" in refusal(sized(ONE_B), busy := Room(1e9, is_lessened=True))
    assert "close other programs" not in refusal(sized(ONE_B), replace(busy, is_lessened=False))


def shape_of(model_type, **text):
    return model_shape(describe({"model_type": model_type, "max_position_embeddings": 262144, **text}))


def test_a_config_gives_the_published_number_of_weights_and_the_experts_that_a_token_uses():
    sizes = {"hidden_size": 2048, "num_hidden_layers": 48, "num_attention_heads": 32, "num_key_value_heads": 4}
    experts = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "intermediate_size": 6144}
    qwen3_30b_a3b = shape_of("qwen3_moe", **sizes, **experts, head_dim=128, vocab_size=151936)
    assert qwen3_30b_a3b.parameters == pytest.approx(30.5e9, rel=2e-3)
    assert qwen3_30b_a3b.mlp_width == 8 * 768


def test_a_config_and_a_gguf_agree_on_a_hybrids_memory():
    sizes = {"hidden_size": 2560, "num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 256}
    heads = {"linear_num_key_heads": 16, "linear_num_value_heads": 32}
    heads |= {"linear_key_head_dim": 128, "linear_value_head_dim": 128}
    kinds = (["linear_attention"] * 3 + ["full_attention"]) * 8
    qwen3_5_4b = shape_of("qwen3_5_text", **sizes, **heads, layer_types=kinds, vocab_size=248320)
    ssm = {"ssm.conv_kernel": 4, "ssm.inner_size": 4096, "ssm.state_size": 128, "ssm.group_count": 16}
    layers = {"block_count": 32, "attention.head_count_kv": 4, "full_attention_interval": 4}
    assert qwen3_5_4b.sequence == sequence_memory("qwen35", ssm | layers)

    mamba = {"mamba_num_heads": 64, "mamba_head_dim": 64, "ssm_state_size": 128, "n_groups": 16}
    nemotron = shape_of("nemotron_h", **sizes, **mamba, hybrid_override_pattern="M-*-M", vocab_size=1000)
    layers = {"block_count": 5, "attention.head_count_kv": [0, 0, 4, 0, 0], "feed_forward_length": [0, 9, 0, 9, 0]}
    assert nemotron.sequence == sequence_memory("nemotron_h", ssm | layers)
    assert nemotron.sequence.state_bytes == 2 * qwen3_5_4b.sequence.state_bytes // 24


def test_gemma_4s_layers_count_by_their_own_sizes_and_not_where_they_share_a_cache():
    slides = [True, True, False] * 2
    sizes = {"hidden_size": 2560, "num_attention_heads": 8, "num_key_value_heads": 2, "vocab_size": 1000}
    kinds = ["sliding_attention" if each else "full_attention" for each in slides]
    own = {"head_dim": 256, "global_head_dim": 512, "num_kv_shared_layers": 3, "sliding_window": 512}
    keys = {"key_length": 512, "key_length_swa": 256, "value_length_swa": 256, "head_count_kv": 2}
    keys |= {"sliding_window": 512, "sliding_window_pattern": slides, "shared_kv_layers": 3}
    from_gguf = sequence_memory("gemma4", {"block_count": 6} | {f"attention.{key}": v for key, v in keys.items()})
    assert shape_of("gemma4_text", **sizes, **own, layer_types=kinds).sequence == from_gguf
    # Past the window only one layer grows: keys and values of two heads, in float16.
    assert from_gguf.bytes_for(9216) - from_gguf.bytes_for(8192) == 1024 * 2 * 2 * 512 * 2
