"""A language model in the manner of Llama, with rotary embeddings, grouped heads and a cache."""

import torch
from torch import nn
from torch.nn import functional

VOCABULARY, LAYERS, HEADS, KEY_VALUE_HEADS, HEAD_SIZE, INTERMEDIATE = 101, 4, 15, 3, 12, 88
HIDDEN = HEADS * HEAD_SIZE


class RmsNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(HIDDEN))

    def forward(self, x):
        return self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))


class RotaryEmbedding(nn.Module):
    def __init__(self):
        super().__init__()
        # Python works these out, since the last bit of PyTorch's powers depends on the processor.
        frequencies = [10_000 ** (-index / HEAD_SIZE) for index in range(0, HEAD_SIZE, 2)]
        self.register_buffer("inv_freq", torch.tensor(frequencies), persistent=False)

    def forward(self, positions):
        angles = positions[:, None].float() * self.inv_freq
        angles = torch.cat((angles, angles), dim=-1)
        return angles.cos(), angles.sin()


def rotate(x, cos, sin):
    first, second = x[..., : x.shape[-1] // 2], x[..., x.shape[-1] // 2 :]
    return x * cos + torch.cat((-second, first), dim=-1) * sin


def repeat_heads(x):
    batch, heads, length, size = x.shape
    repeated = x[:, :, None].expand(batch, heads, HEADS // KEY_VALUE_HEADS, length, size)
    return repeated.reshape(batch, HEADS, length, size)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q_proj, self.o_proj = (nn.Linear(HIDDEN, HIDDEN, bias=False) for _ in range(2))
        self.k_proj, self.v_proj = (nn.Linear(HIDDEN, KEY_VALUE_HEADS * HEAD_SIZE, bias=False) for _ in range(2))

    def forward(self, x, mask, cos, sin, past_key, past_value):
        batch, sequence, _ = x.shape
        query, key, value = (
            project(x).view(batch, sequence, -1, HEAD_SIZE).transpose(1, 2)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        query, key = rotate(query, cos, sin), rotate(key, cos, sin)
        key, value = torch.cat((past_key, key), dim=2), torch.cat((past_value, value), dim=2)
        scores = query @ repeat_heads(key).transpose(2, 3) * HEAD_SIZE**-0.5 + mask
        context = scores.softmax(-1) @ repeat_heads(value)
        return self.o_proj(context.transpose(1, 2).reshape(batch, sequence, -1)), key, value


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate_proj, self.up_proj = (nn.Linear(HIDDEN, INTERMEDIATE, bias=False) for _ in range(2))
        self.down_proj = nn.Linear(INTERMEDIATE, HIDDEN, bias=False)

    def forward(self, x):
        return self.down_proj(functional.silu(self.gate_proj(x)) * self.up_proj(x))


class DecoderLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.input_layernorm, self.self_attn = RmsNorm(), Attention()
        self.post_attention_layernorm, self.mlp = RmsNorm(), Mlp()

    def forward(self, x, mask, cos, sin, past_key, past_value):
        attended, key, value = self.self_attn(self.input_layernorm(x), mask, cos, sin, past_key, past_value)
        x = x + attended
        return x + self.mlp(self.post_attention_layernorm(x)), key, value


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed_tokens, self.rotary_emb = nn.Embedding(VOCABULARY, HIDDEN), RotaryEmbedding()
        self.layers = nn.ModuleList(DecoderLayer() for _ in range(LAYERS))
        self.norm, self.lm_head = RmsNorm(), nn.Linear(HIDDEN, VOCABULARY, bias=False)

    def forward(self, input_ids, *cache):
        past = cache[0].shape[2]
        total = past + input_ids.shape[1]
        positions = torch.arange(past, total)
        mask = torch.where(torch.arange(total) > positions[:, None], torch.finfo(torch.float32).min, 0.0)
        cos, sin = self.rotary_emb(positions)
        x, present = self.embed_tokens(input_ids), []
        for index, layer in enumerate(self.layers):
            x, key, value = layer(x, mask, cos, sin, cache[2 * index], cache[2 * index + 1])
            present += [key, value]
        return self.lm_head(self.norm(x)), *present

    def example(self):
        axes = {0: "batch", 1: "sequence"}
        inputs, outputs = {"input_ids": (torch.randint(VOCABULARY, (2, 7)), axes)}, {"logits": axes}
        for name in (f"{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")):
            inputs[f"past_key_values.{name}"] = torch.randn(2, KEY_VALUE_HEADS, 9, HEAD_SIZE), {0: "batch", 2: "past"}
            outputs[f"present.{name}"] = {0: "batch", 2: "total"}
        return inputs, outputs
