"""A text encoder in the manner of BERT, with a padding mask and `scaled_dot_product_attention`."""

import torch
from torch import nn
from torch.nn import functional

VOCABULARY, POSITIONS, LAYERS, HEADS, HEAD_SIZE, INTERMEDIATE = 101, 50, 4, 6, 10, 88
HIDDEN = HEADS * HEAD_SIZE


class Embeddings(nn.Module):
    def __init__(self):
        super().__init__()
        self.word_embeddings = nn.Embedding(VOCABULARY, HIDDEN)
        self.position_embeddings = nn.Embedding(POSITIONS, HIDDEN)
        self.norm = nn.LayerNorm(HIDDEN)

    def forward(self, input_ids):
        positions = torch.arange(input_ids.shape[1]).unsqueeze(0)
        return self.norm(self.word_embeddings(input_ids) + self.position_embeddings(positions))


class SelfAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.output = (nn.Linear(HIDDEN, HIDDEN) for _ in range(4))

    def forward(self, x, mask):
        batch, sequence, _ = x.shape
        query, key, value = (
            project(x).view(batch, sequence, HEADS, HEAD_SIZE).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        context = functional.scaled_dot_product_attention(query, key, value, attn_mask=mask)
        return self.output(context.transpose(1, 2).reshape(batch, sequence, HIDDEN))


class EncoderLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention, self.attention_norm = SelfAttention(), nn.LayerNorm(HIDDEN)
        self.intermediate, self.output = nn.Linear(HIDDEN, INTERMEDIATE), nn.Linear(INTERMEDIATE, HIDDEN)
        self.output_norm = nn.LayerNorm(HIDDEN)

    def forward(self, x, mask):
        x = self.attention_norm(x + self.attention(x, mask))
        return self.output_norm(x + self.output(functional.gelu(self.intermediate(x))))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embeddings = Embeddings()
        self.layers = nn.ModuleList(EncoderLayer() for _ in range(LAYERS))
        self.pooler = nn.Linear(HIDDEN, HIDDEN)

    def forward(self, input_ids, attention_mask):
        batch, sequence = input_ids.shape
        mask = attention_mask[:, None, None, :].expand(batch, 1, sequence, sequence).bool()
        x = self.embeddings(input_ids)
        for layer in self.layers:
            x = layer(x, mask)
        return x, torch.tanh(self.pooler(x[:, 0]))

    def example(self):
        mask = torch.ones(2, 7, dtype=torch.int64)
        mask[1, 5:] = 0
        axes = {0: "batch", 1: "sequence"}
        inputs = {"input_ids": (torch.randint(VOCABULARY, (2, 7)), axes), "attention_mask": (mask, axes)}
        return inputs, {"last_hidden_state": axes, "pooler_output": {0: "batch"}}
